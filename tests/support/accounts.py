"""A small project of accounts and invoices with exact match rules, for tests of references."""

import json

from goldhub.model.database import Database
from goldhub.model.document import Chunk, Stamp
from goldhub.store import documents
from goldhub.store.database import Author
from support import people
from support.hub_fixtures import run_flow, write_files

TEXT = {"datatype": "string"}
ACCOUNT_REFERENCE = TEXT | {"relatedEntityType": "Account", "relatedSources": {"*": "erp"}}
VAT_RULES = people.RULES | {"matchRulesets": [people.build_exact_ruleset(20, "vat")]}
NO_MATCH = {"matcher": "none"}


def write_type(hub, title, properties, match=NO_MATCH, merge=people.SINGLE_VALUE_MERGE, **definition):
    """Write the model of `title`, and a flow of that name that matches and merges it."""
    options = {"targetEntityType": title, "sourceQuery": f"cts.collectionQuery('{title}')"}
    steps = {"1": {"stepId": f"match{title}-matching"}, "2": {"stepId": f"merge{title}-merging"}}
    model = {"info": {"title": title}, "definitions": {title: {"properties": properties, **definition}}}
    files = {
        f"entities/{title}.entity.json": model,
        f"steps/matching/match{title}.step.json": options | match,
        f"steps/merging/merge{title}.step.json": options | merge,
        f"flows/{title}.flow.json": {"name": title, "steps": steps},
    }
    write_files(hub.project.root, files)


def write_project(hub, **invoice_definition):
    write_type(hub, "Account", {"name": TEXT, "vat": TEXT, "parent": ACCOUNT_REFERENCE}, VAT_RULES)
    write_type(hub, "Invoice", {"supplier": ACCOUNT_REFERENCE, "amount": TEXT}, **invoice_definition)


def load_records(hub, title, records, *, source="erp", reader="data-hub-common", job_id=None, status="finished"):
    """Write `records`, which maps ids to values, run the flow of `title`, and return the job."""
    info = {"title": title, "version": "0.0.1"}
    stamp = Stamp(Database.FINAL, "mapped", "json", [title], {reader: ["read"]}, info=info, source=source)
    uris, contents = [f"/{title}/{source}/{name}.json" for name in records], list(map(json.dumps, records.values()))
    if records:
        chunk = Chunk.from_columns(stamp, uri=uris, record_id=list(records), content=contents)
        hub.store.run_transaction(Author(hub.user, job_id), lambda tx: documents.write_documents(tx, chunk))
    return run_flow(hub, title, status=status, **({"job_id": job_id} if job_id else {}))
