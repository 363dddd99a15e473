"""Flux's flags that Goldhub accepts without effect, or rejects with a reason."""

import click

# These tune Spark or MarkLogic and do not affect the result.
IGNORED_FLAGS_WITH_VALUE = (
    *("--thread-count", "--thread-count-per-partition", "--partitions", "--partitions-per-forest", "--repartition"),
    *("--log-progress", "--log-skipped", "--pipeline-batch-size", "--preview-drop"),
    *("--spark-master-url", "--spark-conf", "-C", "--incremental-write-schema", "--incremental-write-view"),
)
# Every write is incremental, and every export reads one snapshot.
IGNORED_SWITCHES = (
    *("--stacktrace", "--no-snapshot", "--preview-list", "--preview-vertical"),
    *("--incremental-write", "--incremental-write-dont-canonicalize-json"),
)
_REASONS_BY_FLAG_PREFIXES = {
    (
        *("--connection-", "--host", "--port", "--username", "--password", "--auth-type", "--base-path"),
        *("--ssl-", "--keystore-", "--truststore-", "--certificate-", "--kerberos-", "--saml-", "--oauth-"),
        *("--cloud-api-key", "--disable-gzipped-responses"),
    ): "Goldhub does not connect to MarkLogic. Drop the connection options: the hub is the project's (--project), or "
    "the one that GOLDHUB_DATABASE_URL names.",
    ("--incremental-write-",): "Goldhub compares whole documents, and stores no hash or timestamp in their metadata.",
    ("--splitter-", "--embedder", "--classifier-", "--nuclia-", "--extract-text", "--extracted-text-"): (
        "Goldhub does not extract, split, classify or embed text. Use a --transform or a custom step."
    ),
    ("--temporal-collection",): "Goldhub has no temporal collections. It keeps every version of each document.",
    ("--tde-",): "Goldhub has no TDE templates. Query its SQL views instead.",
    ("--options",): "Goldhub has no stored search options. Use --query.",
    ("--secondary-uris-",): "Goldhub runs no JavaScript or XQuery. List the documents with --uris.",
    ("--s3-", "--azure-"): "Goldhub does not take this storage option.",
}


def reject_unsupported_flag(flag: str) -> None:
    """Raise click.UsageError with the reason if `flag`, which the command does not define, is one of Flux's."""
    for prefixes, reason in _REASONS_BY_FLAG_PREFIXES.items():
        if flag.startswith(prefixes):
            raise click.UsageError(f"{flag} is not supported. {reason}")
