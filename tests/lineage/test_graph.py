"""Spline's write visibility rules against a slow oracle, and the rendering of graphs."""

import json
import random

import pytest
from click.testing import CliRunner
from support.hub_fixtures import run_flow
from support.lineage_fixtures import get_link_endpoints

from goldhub.api.views.lineage import LineageViews
from goldhub.cli import main
from goldhub.common.errors import NotFound, UsageError
from goldhub.lineage.graph.rendering import render_mermaid, render_tree
from goldhub.lineage.plan import Dataset, LineagePlan, PlanInput
from goldhub.lineage.runs import save_plan
from goldhub.store import lineage as stored


def build_plan(name, sources, target, append=False):
    return LineagePlan(
        name, "Copy", tuple(PlanInput(Dataset("", source)) for source in sources), Dataset("", target), append=append
    )


def save_events(hub, events):
    with hub.store.begin_transaction() as tx:
        for event_plan, time, failed in events:
            stored.add_event(tx, save_plan(tx, event_plan)["number"], time, failed=failed)


def find_visible_writes(events, dataset, time):
    writes = [
        (event_plan, write_time)
        for event_plan, write_time, failed in events
        if event_plan.target.name == dataset and write_time < time and not failed
    ]
    latest = max((write_time for event_plan, write_time in writes if not event_plan.append), default=-1)
    return {
        (event_plan, write_time)
        for event_plan, write_time in writes
        if (write_time > latest if event_plan.append else write_time == latest)
    }


def compute_closure(start, get_neighbours):
    visited, pending = set(), set(start)
    while pending:
        visited |= pending
        pending = {other for event in pending for other in get_neighbours(*event)} - visited
    return {
        (read.dataset.name, event_plan.name, event_plan.target.name)
        for event_plan, _ in visited
        for read in event_plan.reads
    }, visited


def get_edges(graph):
    names = {step.id: step.name for step in graph.steps}
    return {(link.source, names[link.step], link.target) for link in graph.links}


@pytest.mark.parametrize("seed", range(4))
def test_random_histories_match_the_oracle(hub, seed):
    rng, datasets = random.Random(seed), [f"x://{n}" for n in range(7)]
    plans = [
        build_plan(f"p{n}", rng.sample(datasets, rng.randint(1, 2)), rng.choice(datasets), rng.random() < 0.5)
        for n in range(12)
    ]
    events = [
        (event_plan, write_time, rng.random() < 0.15)
        for event_plan in plans
        for write_time in rng.sample(range(25), rng.randint(1, 3))
    ]
    save_events(hub, events)
    successful_events = {(event_plan, write_time) for event_plan, write_time, failed in events if not failed}

    def find_writes_read_by(event_plan, time):
        return {event for read in event_plan.reads for event in find_visible_writes(events, read.dataset.name, time)}

    for dataset in {event_plan.target.name for event_plan in plans}:
        expected, _ = compute_closure(find_visible_writes(events, dataset, 99), find_writes_read_by)
        assert get_edges(hub.lineage(dataset, direction="upstream", depth=100)) == expected
    for start in {event_plan for event_plan, _ in successful_events}:
        latest = start, max(write_time for event_plan, write_time in successful_events if event_plan == start)
        _, reached = compute_closure(
            [latest], lambda *write: {event for event in successful_events if write in find_writes_read_by(*event)}
        )
        graph = hub.lineage(job=start.name, direction="downstream", depth=100)
        assert {(step.name, step.runs) for step in graph.steps} == {
            (event_plan.name, sum(other == event_plan for other, _ in reached)) for event_plan, _ in reached
        }


def test_a_depth_limit_marks_the_graph_as_truncated(hub):
    save_events(hub, [(build_plan(f"p{n}", [f"x://{n}"], f"x://{n + 1}"), n, False) for n in range(3)])
    truncated_graph, full_graph = (hub.lineage("x://3", direction="upstream", depth=depth) for depth in (2, 3))
    assert (get_link_endpoints(truncated_graph, "upstream"), truncated_graph.truncated, full_graph.truncated) == (
        {"x://2", "x://1"},
        True,
        False,
    )
    assert render_tree(truncated_graph) == [
        "Upstream of x://3",
        "└─ x://2  [p2]",
        "   └─ x://1  [p1]",
        "",
        "There is more: raise the depth.",
    ]


def test_a_name_is_found_by_an_unambiguous_suffix(hub):
    table = "jdbc:postgresql://db/sales?user=ann:orders"
    save_events(hub, [(build_plan("p", ["file:/a/in%20x.csv", "/b/in x.csv", table], "x://out"), 1, False)])
    assert hub.lineage("a/in x.csv").subject["dataset"] == "file:///a/in x.csv"
    assert hub.lineage("orders").subject["dataset"] == "postgres://db:5432/sales.public.orders"
    with pytest.raises(UsageError, match=r"/a/in x\.csv, /b/in x\.csv"):
        hub.lineage("in x.csv")
    with pytest.raises(NotFound):
        hub.lineage("nothing")


def test_names_are_escaped_in_mermaid(hub):
    save_events(hub, [(build_plan('a"] --> <b>\nclick', ["x://`in`"], "x://out"), 1, False)])
    assert render_mermaid(hub.lineage()).split("\n    ") == [
        "flowchart LR",
        'data0[("x://#96;in#96;")]',
        'data1[("x://out")]',
        'step1["a#34;#93; --#62; #60;b#62;#10;click"]',
        "data0 --> step1",
        "step1 --> data1",
    ]


def test_the_lineage_command(hub_with_flow, monkeypatch):
    def run_lineage_command(*args, exit_code=0):
        result = CliRunner().invoke(main, ["lineage", *args])
        assert result.exit_code == exit_code, result.output
        return result.output

    monkeypatch.chdir(hub_with_flow.project.root)
    assert "no lineage yet" in run_lineage_command()
    run_flow(hub_with_flow, "people", job_id="one")
    assert run_lineage_command("Person.last", "--upstream").splitlines() == [
        "Upstream of Person.last",
        "└─ final/Person.last  [people.merge; survivorship(1 by recency)]",
        "   └─ staging/load-crm.family  [people.map-crm; upper-case(family)]",
        f"      └─ {hub_with_flow.project.root}/data/crm.csv.family  [people.load-crm]",
    ]
    assert "Person  [people.merge]" in run_lineage_command("data/crm.csv", "--downstream")
    assert "final/map-crm" not in run_lineage_command("--format", "mermaid")
    assert len(json.loads(run_lineage_command("one", "--json"))["steps"]) == 6
    assert len(json.loads(run_lineage_command("events", "one"))) == 14
    assert "GOLDHUB_SPLINE_URL" in run_lineage_command("flush", exit_code=2)
    overview = {
        dataset.label: dataset.columns for dataset in LineageViews(hub_with_flow).get_lineage_overview().datasets
    }
    assert overview["Person"] == ["first", "last", "email", "phone", "city"]
