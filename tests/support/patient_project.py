"""A project of patients whose `ssn` is PII, with a public source and one that only the role `vip` may read."""

from support.hub_fixtures import run_flow, write_files
from support.people import SINGLE_VALUE_MERGE, build_exact_ruleset

SSNS = {"ann": "ssn-7781", "bob": "ssn-5520", "vera": "ssn-9034"}
PUBLIC_CSV = f"""id,Name,Email,Tax No,City
a1,Ann Lee,ann@example.org,{SSNS["ann"]},Oslo
a2,Anne Lee,anne@example.org,{SSNS["ann"]},Bergen
b1,Bob Ray,bob@example.org,{SSNS["bob"]},Paris
b2,Bob Ray,ray@example.org,,Lyon
c1,Cy Young,cy@example.org,,Rome
v1,V. Smith,vera@example.org,,Turin
"""
RESTRICTED_CSV = f"""id,Name,Email,Tax No,City
x1,Vera Zanzibar,vera@example.org,{SSNS["vera"]},Quito
x2,Cy Young,quill@example.org,,Quito
"""
RESTRICTED_WORDS = ("Zanzibar", "Quito", "quill")
COLUMNS = {"name": "Name", "email": "Email", "ssn": 'node("Tax No")', "city": "City"}
RULES = {
    "matchRulesets": [
        build_exact_ruleset(20, "email"),
        build_exact_ruleset(20, "ssn"),
        build_exact_ruleset(10, "name"),
    ],
    "thresholds": [
        {"thresholdName": "Same", "action": "merge", "score": 20},
        {"thresholdName": "Maybe", "action": "notify", "score": 10},
    ],
}


def get_patient_uri(record_id):
    return f"/Patient/{'vip' if record_id.startswith('x') else 'open'}/{record_id}.json"


def write_patient_project(root):
    """Write the project. In the flow `load`, steps 1 and 2 load the public source, and 3 and 4 the restricted one.

    The flow `master` has a match step and a merge step.
    """
    properties = {name: {"datatype": "string"} for name in COLUMNS}
    entity_options = {"targetEntityType": "Patient"}
    files = {
        "entities/Patient.entity.json": {
            "info": {"title": "Patient", "version": "0.0.1", "baseUri": "http://example.org/"},
            "definitions": {"Patient": {"pii": ["ssn"], "properties": properties}},
        },
        "steps/matching/match.step.json": entity_options | RULES | {"sourceQuery": "cts.collectionQuery('Patient')"},
        "steps/merging/merge.step.json": entity_options
        | SINGLE_VALUE_MERGE
        | {"sourceQuery": "cts.collectionQuery('match')"},
    }
    for source, csv_text, role in (("open", PUBLIC_CSV, "data-hub-common"), ("vip", RESTRICTED_CSV, "vip")):
        permissions = {"permissions": f"{role},read,{role},update"}
        files[f"data/{source}.csv"] = csv_text
        files[f"steps/ingestion/{source}.step.json"] = permissions | {
            "inputFilePath": f"data/{source}.csv",
            "sourceFormat": "csv",
            "source": source,
            "idColumn": "id",
            "outputURIPrefix": "/Patient/",
        }
        files[f"steps/mapping/map-{source}.step.json"] = (entity_options | permissions) | {
            "sourceQuery": f"cts.collectionQuery('{source}')",
            "attachSourceDocument": True,
            "properties": {name: {"sourcedFrom": column} for name, column in COLUMNS.items()},
        }
    flows = {
        "load": ["open-ingestion", "map-open-mapping", "vip-ingestion", "map-vip-mapping"],
        "master": ["match-matching", "merge-merging"],
    }
    for name, steps in flows.items():
        numbered_steps = {str(number): {"stepId": step} for number, step in enumerate(steps, 1)}
        files[f"flows/{name}.flow.json"] = {"name": name, "steps": numbered_steps}
    write_files(root, files)


def run_patient_flows(hub):
    """Write the project and run both flows.

    Entities: a1+a2, v1+x1, and the singletons b1, b2, c1 and x2. Review pairs: b1 with b2, and c1 with x2.
    """
    write_patient_project(hub.project.root)
    run_flow(hub, "load", job_id="load")
    run_flow(hub, "master", job_id="master")
