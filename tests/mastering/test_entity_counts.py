"""Counts that are updated from the latest changes equal those of a scan."""

import random
from datetime import UTC, datetime

from support.people import load_and_master, write_project

from goldhub.store import entity_counts


def test_updated_counts_equal_a_scan(hub, monkeypatch):
    write_project(hub.project.root)
    rng, scan_entities, scans = random.Random(3), entity_counts._scan_entities, []
    monkeypatch.setattr(
        entity_counts, "_scan_entities", lambda *arguments: scans.append(1) or scan_entities(*arguments)
    )

    def load_source(source):
        load_and_master(hub, source, **{f"r{n}": {"email": str(rng.randrange(14))} for n in range(10)})

    def assert_counts_are_exact():
        overview, crosswalk = hub.overview(), hub.crosswalk()
        sizes = crosswalk.groupby("entity_id")["id"].transform("size")
        expected_rates = (sizes > 1).groupby(crosswalk["source"]).mean().to_dict()
        assert {source["source"]: source["duplicated"] for source in overview["sources"]} == expected_rates
        assert [overview["sizes"][str(size)] * size for size in (1, 2, 3)] == [(sizes == n).sum() for n in (1, 2, 3)]

    load_source("crm")
    assert_counts_are_exact()
    for change in (
        lambda: load_source("web"),
        lambda: (load_source("crm"), load_source("web")),
        lambda: hub.merge("crm/r0", "web/r0", "web/r1"),
        lambda: hub.unmerge("crm/r0", each=True),
        lambda: hub.delete("crm/r1"),
    ):
        change()
        assert_counts_are_exact()
    assert len(scans) == 1
    for change in (lambda: hub.erase("crm/r2"), lambda: (load_source("web"), hub.prune(datetime.now(UTC)))):
        change()
        assert_counts_are_exact()
