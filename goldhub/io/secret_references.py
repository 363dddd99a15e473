"""Resolution of the secret references in a URL."""

import os
import re
from urllib.parse import quote

from goldhub.common.errors import UsageError
from goldhub.common.urls import SECRET_REFERENCE


def resolve_secrets(url: str) -> str:
    """Return `url` with each reference replaced by its value, which is percent-encoded unless it is the whole URL."""
    if match := SECRET_REFERENCE.fullmatch(url):
        return _load_secret(match)
    return SECRET_REFERENCE.sub(lambda match: quote(_load_secret(match), safe=""), url)


def _load_secret(reference: re.Match[str]) -> str:
    name = reference["name"]
    if not reference["block"]:
        if name not in os.environ:
            raise UsageError(f"The environment variable {name}, which {reference[0]} names, is not set.")
        return os.environ[name]
    from prefect.blocks.system import Secret

    try:
        return str(Secret.load(name, _sync=True).get())  # type: ignore[call-arg, union-attr, unused-ignore]
    except ValueError:
        raise UsageError(f'Prefect has no Secret block "{name}", which {reference[0]} names.') from None
