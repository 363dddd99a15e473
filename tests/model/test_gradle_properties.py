"""Gradle's `%%token%%` references, and the collections and permissions of the documents in ml-data."""

import pytest
from support.hub_fixtures import run_flow, write_files
from support.project_builders import write_flow

from goldhub.common.errors import NotFound, ProjectError
from goldhub.model.project import DATA_DIRECTORY, Project


def test_tokens_are_substituted_from_the_environments_properties(tmp_path, monkeypatch):
    write_flow(tmp_path, ("merging", "s", {"collections": ["%%team%%-x"], "targetDatabase": "%%mlStagingDbName%%"}))
    project = Project(tmp_path)
    with pytest.raises(ProjectError, match=r"s\.step\.json: gradle\.properties does not define the token %%team%%"):
        project.load_steps("f")
    version = project.compute_version()
    write_files(tmp_path, {"gradle.properties": 'team=a"b', "gradle-prod.properties": "team = c"})
    [step] = project.load_steps("f")
    assert (step.collections, step.target_database.name) == (('a"b-x',), "STAGING")
    assert project.compute_version() != version
    monkeypatch.setenv("GOLDHUB_ENVIRONMENT", "prod")
    assert project.load_steps("f")[0].collections == ("c-x",)


def test_data_documents_get_their_collections_and_permissions(hub):
    data_files = {
        "collections.properties": "*=all\n*.{json,xml}=%%team%%,lookups\nb.json=other",
        "permissions.properties": "a.json=vip,read,vip,update",
        "a.json": {"team": "%%team%%"},
        "nested/c.json": {},
        "invalid/permissions.properties": "*=%%missing%%,read",
        "invalid/d.json": {},
    }
    write_files(hub.project.root, {f"{DATA_DIRECTORY}/{name}": content for name, content in data_files.items()})
    write_files(hub.project.root, {"gradle.properties": "team=blue\nmlCascadeCollections=true"})
    write_flow(hub.project.root)
    run_flow(hub, "f")
    document, nested = hub.document("/a.json"), hub.document("/nested/c.json", "staging")
    assert (document.collections, document.permissions) == (["all", "blue", "lookups"], {"vip": ["read", "update"]})
    assert (document.value, nested.collections, nested.permissions) == (b'{"team": "blue"}', document.collections, {})
    with pytest.raises(NotFound):
        hub.document("/invalid/d.json")
    [error] = hub.check().files
    assert "invalid/permissions.properties" in error and "%%missing%%" in error
