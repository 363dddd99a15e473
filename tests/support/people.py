"""A small Person project with exact match rules, and helpers that load it, for mastering tests."""

import json

from goldhub.model.database import Database
from goldhub.model.document import Chunk, Stamp
from goldhub.store import documents
from goldhub.store.database import Author
from support.hub_fixtures import run_flow, write_files

COLUMNS = ("first", "last", "email", "phone", "city")
PERSON_MODEL_INFO = {"title": "Person", "version": "0.0.1", "baseUri": "http://example.org/"}


def build_exact_ruleset(weight, *columns):
    rules = [{"entityPropertyPath": column, "matchType": "exact"} for column in columns]
    return {"name": "+".join(columns), "weight": weight, "matchRules": rules}


# An equal email or phone merges; an equal name creates a review pair.
RULES = {
    "matchRulesets": [
        build_exact_ruleset(20, "email"),
        build_exact_ruleset(20, "phone"),
        build_exact_ruleset(10, "first", "last"),
    ],
    "thresholds": [
        {"thresholdName": "Same", "action": "merge", "score": 20},
        {"thresholdName": "Maybe", "action": "notify", "score": 10},
    ],
}
SINGLE_VALUE_MERGE = {"mergeStrategies": [{"strategyName": "one", "default": True, "maxValues": 1}]}


def write_project(root, match=RULES, merge=SINGLE_VALUE_MERGE, columns=COLUMNS):
    properties = {column: {"datatype": "string"} for column in columns}
    common_options = {"targetEntityType": "Person", "sourceQuery": "cts.collectionQuery('Person')"}
    steps = {"1": {"stepId": "match-matching"}, "2": {"stepId": "merge-merging"}}
    write_files(
        root,
        {
            "entities/Person.entity.json": {
                "info": PERSON_MODEL_INFO,
                "definitions": {"Person": {"properties": properties}},
            },
            "steps/matching/match.step.json": common_options | match,
            "steps/merging/merge.step.json": common_options | merge,
            "flows/people.flow.json": {"name": "people", "steps": steps},
        },
    )


def write_records(hub, records, source="crm", job_id=None):
    """Write mapped records to the final database. `records` maps record ids to property values."""
    permissions = {"data-hub-common": ["read", "update"]}
    stamp = Stamp(Database.FINAL, "mapped", "json", ["Person"], permissions, info=PERSON_MODEL_INFO, source=source)
    chunk = Chunk.from_columns(
        stamp,
        uri=[f"/Person/{source}/{record_id}.json" for record_id in records],
        record_id=list(records),
        content=[json.dumps(values) for values in records.values()],
    )
    hub.store.run_transaction(Author(hub.user, job_id), lambda tx: documents.write_documents(tx, chunk))


def load_and_master(hub, source="crm", **records):
    """Write `records`, run the match and merge steps, and return the merge step's summary."""
    if records:
        write_records(hub, records, source)
    return run_flow(hub, "people")["stepResponses"]["2"]["summary"]


def get_entity_groups(hub, as_of=None):
    """Return each entity as its sorted record ids joined by spaces."""
    crosswalk = hub.crosswalk(as_of=as_of)
    return sorted(" ".join(sorted(ids)) for _, ids in crosswalk.groupby("entity_id")["id"])


def count_revisions(hub):
    with hub.store.open_snapshot() as tx:
        return tx.fetch_value("select count(*) from revision")
