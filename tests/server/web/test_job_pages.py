"""The job and lineage pages."""

import csv
import io

from support.hub_fixtures import run_flow, write_files
from support.patient_project import PUBLIC_CSV, write_patient_project
from support.web_pages import find_link, get_visible_text

from goldhub.server.web.graph_grouping import group_parallel_nodes


def test_failed_rows_are_grouped_paged_and_downloadable(api_server, create_web_client):
    hub = api_server.hub
    write_patient_project(hub.project.root)
    long_rows = "".join(f"z{n},=secret,b,c,d,e\n" for n in range(120))
    valid_rows = "".join(f"y{n},n,e,t,c\n" for n in range(200))
    repeated_rows = "y1,secret,,,\ny2,secret,,,\n"
    write_files(hub.project.root, {"data/open.csv": PUBLIC_CSV + valid_rows + long_rows + repeated_rows})
    run_flow(hub, "load", ["1"], job_id="j", status="finished_with_errors")
    for client, can_read_values in ((create_web_client("admin"), True), (create_web_client("operator"), False)):
        page = client.get("/jobs/j").text
        text = get_visible_text(page)
        assert "the header has 5 columns, but this row has 6InputError120" in text and 'the id "…" is repeated' in text
        last_page = client.get(find_link(page, "120").removesuffix("#failures") + "&start=100").text
        assert "Items 101–120 of 120" in get_visible_text(last_page)
        download = client.get(find_link(page, "Download as CSV")).content.decode("utf-8-sig")
        assert len(list(csv.DictReader(io.StringIO(download)))) == 122
        assert ["secret" in last_page, "secret" in download, "y1" in download] == [can_read_values] * 3


def test_parallel_sources_share_one_node():
    labels, edges = {"golden": "golden", "other": "other", "lone": "file"}, [("lone", "other")]
    for index in range(5):
        labels |= {f"file{index}": "file", f"staging{index}": "staging"}
        edges += [(f"file{index}", f"staging{index}"), (f"staging{index}", "golden")]
    groups = group_parallel_nodes(labels, [*edges, ("golden", "golden")])
    assert {node: len(members) for node, members in groups.items() if node != "other"} == {
        "golden": 1,
        "lone": 1,
        "file0": 5,
        "staging0": 5,
    }
