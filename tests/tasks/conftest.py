"""Data Hub's example projects, with Python ports of their modules."""

import shutil

import pytest
from support.project_builders import write_modules

from goldhub import Hub

PORTED_MODULES = {
    "custom-modules/mapping-functions/own": """
def remove_hyphens(text): return text and text.replace("-", "")
def cleanPrefix(text): return text and text.replace(".", "", 1)
def removeCommas(text): return text and text.replace(",", "", 1)
""",
    "custom-modules/mapping-params/example-mapping-params": """
def getParameterValues(contents, context):
    rows = (context.record(each["value"]) for each in context.search("cts.collectionQuery('zipCode')"))
    return {"ZIP_POINTS": {row["zipCode"]: row["geoPoint"] for row in rows}}
""",
    "custom-modules/custom/collectionAdder/collectionAdder": """
def main(content, options):
    context = content["context"]
    context["collections"] = [*context["originalCollections"], options["collectionToAdd"]]
    return content
""",
    "custom-modules/ingestion/zipTransform/main": """
def main(content, options, context):
    row = content["value"]
    more = {"zipCode": row["ZIP"], "geoPoint": f"{row['LAT'].strip()} {row['LNG'].strip()}"}
    return content | {"value": context.envelope(row | more)}
""",
    "custom-modules/custom/generate-dictionary/main": """
from lxml.builder import ElementMaker

def main(content, options, context):
    people = context.search("cts.collectionQuery('map-persons')")
    names = sorted({context.record(person["value"])["FirstName"] for person in people})
    spell = ElementMaker(namespace="http://marklogic.com/xdmp/spell")
    context.write("/dictionary/first-names.xml", spell.dictionary(*map(spell.word, names)))
""",
    "custom-modules/custom/dob-match": """
def dob_match(values, rule, step):
    return [*values, *(f"{int(value[:4]) + 1}{value[4:]}" for value in values)]
""",
    "custom-modules/custom/custom-match-action": """
calls = []

def custom_match(uri, matches, options):
    calls.append({uri, *(match["uri"] for match in matches)})
""",
}


@pytest.fixture
def open_example(shared_data_directory, tmp_path, database_url):
    """Return a function that opens a copy of an example project under its original name, on which its URIs depend."""
    hubs = []

    def copy_project(name):
        root = shutil.copytree(
            shared_data_directory / "data-hub-projects" / name, tmp_path / name, copy_function=shutil.copyfile
        )
        write_modules(root, **PORTED_MODULES)
        hubs.append(Hub(root, url=database_url))
        return hubs[0]

    yield copy_project
    hubs[0].close()
