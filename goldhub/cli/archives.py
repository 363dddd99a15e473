"""Flux's archive commands, with Flux's flags."""

import shlex
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from goldhub.cli.common import (
    combine_options,
    database_option,
    job_json_option,
    open_hub,
    print_json,
    print_message,
    print_table,
    project_option,
    show_progress_bars,
)
from goldhub.cli.flux_flags import IGNORED_FLAGS_WITH_VALUE, IGNORED_SWITCHES, reject_unsupported_flag
from goldhub.cli.jobs import exit_unless_finished

if TYPE_CHECKING:
    from goldhub.api.datahub.types import Document
    from goldhub.api.hub import Hub

_MAX_SHOWN_FAILURES = 50
_MULTI_VALUE_FLAGS = ("--path", "--doc-metadata", "--doc-prop")


class FluxCommand(click.Command):
    """A command that, like Flux, expands `@file` to the options in that file and has multi-value flags."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        expanded_args: list[str] = []
        flag, defined_flags = "", {name for parameter in self.get_params(ctx) for name in parameter.opts}
        for token in (token for arg in args for token in _expand_options_file(arg)):
            if token.startswith("--"):
                flag = token.partition("=")[0]
                if flag not in defined_flags:
                    reject_unsupported_flag(flag)
            elif (
                flag in _MULTI_VALUE_FLAGS
                and expanded_args[-1] != flag
                and not token.startswith(("-h", "-C", "-M", "-R"))
            ):
                expanded_args.append(flag)
            expanded_args.append(token)
        return super().parse_args(ctx, expanded_args)


def _expand_options_file(argument: str) -> list[str]:
    if not (argument.startswith("@") and Path(argument[1:]).is_file()):
        return [argument]
    try:
        return shlex.split(Path(argument[1:]).read_text("utf-8-sig"), comments=True)
    except ValueError as error:
        raise click.UsageError(f"The options in {argument[1:]} cannot be read: {error}.") from None


def _parse_key_value_pairs(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("each must be KEY=VALUE.")
    return dict(pair.split("=", 1) for pair in pairs)


_positive_int, _non_negative_int = click.IntRange(1), click.IntRange(0)
_streaming_option = click.option("--streaming", is_flag=True, help="As in Flux. Large documents stream anyway.")
_common_options = combine_options(
    database_option,
    click.option("--categories", help="Of collections,permissions,quality,properties,metadatavalues."),
    click.option("--encoding", help="The archives' encoding, if not UTF-8."),
    click.option("--transform", help="A Python transform in src/main/ml-modules/transforms."),
    click.option("--transform-params", help="name,value,... for the transform."),
    click.option("--transform-params-delimiter", help="Instead of the comma."),
    click.option("--batch-size", type=_positive_int, help="Documents to a batch."),
    click.option("--limit", type=_non_negative_int, help="At most this many documents."),
    click.option("--s3-access-key-id", help="In place of the AWS credential chain."),
    click.option("--s3-secret-access-key", help="The secret of that key."),
    click.option("--s3-session-token", help="The token of a temporary key."),
    click.option("--s3-endpoint", help="The S3 server's URL or host name."),
    click.option("--s3-region", help="The bucket's region."),
    click.option("--s3-use-profile", is_flag=True, help="Use the profile that AWS_PROFILE names, or the default one."),
    click.option("--s3-add-credentials", is_flag=True, help="Use the AWS credential chain, as is the default."),
    click.option("--count", is_flag=True, help="Only count the documents."),
    click.option("--preview", type=_non_negative_int, help="Only show this many documents."),
    job_json_option,
    click.option(*IGNORED_FLAGS_WITH_VALUE, hidden=True, multiple=True, expose_value=False),
    click.option(*IGNORED_SWITCHES, is_flag=True, hidden=True, expose_value=False),
    project_option,
)
_import_options = combine_options(
    click.option("--path", "paths", required=True, multiple=True, help="Files, folders, globs or URLs."),
    click.option("--filter", help="Only files whose names match this glob."),
    click.option("--recursive-file-lookup", type=bool, help="Whether to look in subfolders. Default: true."),
    click.option("--collections", help="Instead of the archive's: a,b,..."),
    click.option("--permissions", help="Instead of the archive's: role,capability,..."),
    click.option("--doc-metadata", "-M", multiple=True, callback=_parse_key_value_pairs, help="Metadata values: K=V."),
    click.option("--doc-prop", "-R", multiple=True, callback=_parse_key_value_pairs, help="Properties: K=V."),
    click.option("--uri-replace", help="regex,'text',... applied to each URI."),
    click.option("--uri-prefix", help="Put before each URI."),
    click.option("--uri-suffix", help="Put after each URI."),
    click.option("--uri-template", help="Each URI, from {field} and {/json/pointer}."),
    click.option("--uri-template-warn-on-missing-field", is_flag=True, help="Go on when a field is missing."),
    click.option("--abort-on-read-failure", is_flag=True, help="Stop at a damaged archive."),
    click.option("--abort-on-write-failure", is_flag=True, help="Stop at a rejected document."),
    click.option("--failed-documents-path", help="A folder for an archive of rejected documents."),
    click.option("--max-expansion", type=_positive_int, help="How many times its size an archive may hold."),
    click.option("--zip-max-entry-count", type=int, help="Reject an archive with more entries."),
    click.option(
        "--zip-max-uncompressed-entry-bytes",
        "--zip-max-entry-bytes",
        type=int,
        help="Reject an archive with a larger entry.",
    ),
)


@click.command("import-archive-files", cls=FluxCommand)
@_import_options
@click.option(
    "--document-type",
    type=click.Choice(["json", "xml", "text"], case_sensitive=False),
    help="For URIs with no known extension.",
)
@_streaming_option
@click.option("--streaming-transform-binary-with-extension", help="Transform only such binaries: json,xml.")
@_common_options
def import_flux_archives(paths: tuple[str, ...], **options: Any) -> None:
    """Import Flux archives, with their metadata."""
    hub = open_hub()
    _run_archive_command(hub, hub.import_archives, hub.preview_import_archives, *paths, **options)


@click.command("import-mlcp-archive-files", cls=FluxCommand)
@_import_options
@_common_options
def import_mlcp_archives(paths: tuple[str, ...], **options: Any) -> None:
    """Import MLCP archives, with their metadata."""
    hub = open_hub()
    _run_archive_command(hub, hub.import_archives, hub.preview_import_archives, *paths, mlcp=True, **options)


@click.command("export-archive-files", cls=FluxCommand)
@click.option("--path", required=True, help="The folder or URL to write to.")
@click.option("--collections", help="Only documents in any of these: a,b,...")
@click.option("--directory", help="Only documents below this directory.")
@click.option("--string-query", help="Only documents with these words.")
@click.option("--uris", help="Only these documents, one URI a line.")
@click.option("--query", help="Only documents that a cts query selects.")
@click.option("--file-count", "--zip-file-count", type=_positive_int, help="How many archives to write.")
@_streaming_option
@_common_options
def export_flux_archives(**options: Any) -> None:
    """Export documents and their metadata to Flux archives."""
    hub = open_hub()
    _run_archive_command(hub, hub.export_archives, hub.preview_export_archives, **options)


def _run_archive_command(
    hub: Hub,
    run_job: Callable[..., dict[str, Any]],
    preview_documents: Callable[..., Iterable[Document]],
    *paths: str,
    count: bool,
    preview: int | None,
    as_json: bool,
    **options: Any,
) -> None:
    flags = {name: value for name, value in options.items() if value is not None}
    if count:
        click.echo(f"Count: {sum(1 for _ in preview_documents(*paths, **flags))}")
    elif preview is not None:
        rows = [
            (
                document.uri,
                document.format,
                ",".join(document.collections),
                document.value[:60].decode(errors="replace"),
            )
            for document in islice(preview_documents(*paths, **flags), preview)
        ]
        print_table(("URI", "format", "collections", "content"), rows)
    else:
        with show_progress_bars() as progress:
            job = run_job(*paths, progress=progress, **flags)
        _report_archive_job(hub, job, as_json)


def _report_archive_job(hub: Hub, job: dict[str, Any], as_json: bool) -> None:
    response = job["stepResponses"]["1"]
    failures = hub.failed_items(job["jobId"])
    # Report every damaged archive, regardless of the limit on failed documents.
    shown_failures = [
        failure
        for index, failure in enumerate(failures)
        if index < _MAX_SHOWN_FAILURES or failure["kind"] != "InputError"
    ]
    for message in (*(failure["message"] for failure in shown_failures), *response["messages"]):
        print_message(message)
    if len(shown_failures) < len(failures):
        print_message(f"To list every failed item: goldhub jobs failed {job['jobId']}")
    if as_json:
        print_json(job)
    else:
        for file in response["summary"].get("files", ()):
            click.echo(file)
        click.echo(f"Success count: {response['successfulEvents']}")
        if rejected_count := sum(bool(failure["item"]) and failure["kind"] != "Damaged" for failure in failures):
            click.echo(f"Failure count: {rejected_count}")
    exit_unless_finished(job)


COMMANDS = [import_flux_archives, import_mlcp_archives, export_flux_archives]
