"""Thesauri and dictionaries, in MarkLogic's XML and JSON forms."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from goldhub.common.errors import InputError, ProjectError
from goldhub.model.xml import Element, get_local_name, parse_xml

DocumentReader = Callable[[str], bytes | None]


def read_thesaurus(read_document: DocumentReader, uri: str, filter_xml: str = "") -> dict[str, list[str]]:
    """Map each case-folded term to itself and its synonyms.

    If `filter_xml` is set, only entries that contain that element are read.
    """
    terms: dict[str, list[str]] = {}
    with _open_lexicon(read_document, uri, "thesaurus") as content:
        required_signature = _get_element_signature(parse_xml(filter_xml)) if filter_xml else None
        entries = list(parse_xml(content).iter("{*}entry"))
        if not entries:
            raise InputError("It has no <entry> elements.")
        for entry in entries:
            if required_signature is None or required_signature in map(_get_element_signature, entry.iter("{*}*")):
                term = (entry.findtext("{*}term") or "").strip()
                synonyms = [synonym.text or "" for synonym in entry.iterfind("{*}synonym/{*}term")]
                terms.setdefault(term.casefold(), []).extend([term, *synonyms])
    return terms


def read_dictionary(read_document: DocumentReader, uri: str) -> set[str]:
    """Return the case-folded words of the dictionary at `uri`."""
    with _open_lexicon(read_document, uri, "dictionary") as content:
        if content.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
            words = json.loads(content).get("words")
        else:
            root = parse_xml(content)
            words = [word.text or "" for word in root.iter("{*}word")]
            words = words if get_local_name(root.tag) == "dictionary" else None
        if not isinstance(words, list):
            raise InputError('It must be a <dictionary> of <word> elements, or {"words": [...]}.')
    return {str(word).strip().casefold() for word in words}


@contextmanager
def _open_lexicon(read_document: DocumentReader, uri: str, lexicon_type: str) -> Iterator[bytes]:
    content = read_document(uri)
    if content is None:
        raise ProjectError(
            f"The {lexicon_type} {uri} is not in the hub. Save it as src/main/ml-data/{uri.lstrip('/')}, "
            "or write it in an earlier step."
        )
    try:
        yield content
    except (InputError, ValueError) as error:
        raise ProjectError(f"The {lexicon_type} {uri} cannot be used: {error}") from None


def _get_element_signature(element: Element) -> tuple[str, str]:
    return get_local_name(element.tag), " ".join("".join(map(str, element.itertext())).split())
