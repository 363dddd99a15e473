"""`goldhub docs`."""

import sys

import click

from goldhub.cli.common import database_option, escape_control_characters, open_hub, print_json, project_option


@click.group()
def docs() -> None:
    """List and read documents."""


@docs.command("list")
@click.option("--collection", help="Only this collection's.")
@click.option("--query", help="Only those that a cts query selects.")
@database_option
@project_option
def list_documents(collection: str | None, query: str | None, database: str) -> None:
    """Print one URI a line."""

    for uri in open_hub().uris(collection, database, query=query):
        sys.stdout.write(f"{uri if uri.isprintable() else escape_control_characters(uri)}\n")


@docs.command()
@click.argument("uri")
@click.option("--metadata", is_flag=True, help="Print its metadata instead, as JSON.")
@database_option
@project_option
def get(uri: str, metadata: bool, database: str) -> None:
    """Print a document."""
    from goldhub.api.datahub.metadata import build_rest_metadata

    with open_hub().stream_document(uri, database) as (document, content_chunks):
        if metadata:
            print_json(build_rest_metadata(document))
        else:
            for chunk in content_chunks:
                click.echo(chunk, nl=False)
            click.echo(nl=document.format != "binary" and sys.stdout.isatty())


COMMANDS = [docs]
