"""The response time of each steward page on a large hub."""

import statistics
from urllib.parse import quote

from harness import Report, build_goldhub_command, create_argument_parser, get_people_csv, measure_seconds, run_command
from hub_helpers import create_temporary_project, measure_get_seconds, start_server

from goldhub import Hub
from goldhub.api.maintenance import MaintenanceService
from goldhub.api.search import EntitySearch
from goldhub.api.views.search import SearchViews

TARGET_MS, SEARCH_TARGET_MS, REPEAT_COUNT = 300, 100, 9


def build_page_urls(hub: Hub) -> dict[str, str]:
    first, second = EntitySearch(hub).search_entities(min_size=3, limit=2).items
    entity, source = f"/entities/{first['id']}", SearchViews(hub).list_sources()[0]
    path, word = next((path, value) for path, value in first["golden"].items() if str(value).isalpha())
    member = hub.show(first["id"], why=False)["members"][0]
    search_texts = {
        "a prefix": word[:3],
        "a typo": f"{word[:2]}x{word[2:]}",
        "a record id": member["id"],
        **{f"the value of {name}": str(value) for name, value in member["values"].items()},
    }
    return {
        "overview": "/",
        "overview, scores": "/scores",
        "search, everything": "/search",
        "search, filters": f"/search?source={source}&size=merged",
        "search, a rare filter": "/search?size=huge",
        "search, a word": f"/search?q={word}",
        **{f"ranked search, {name}": f"/api/v1/entities?q={quote(text)}" for name, text in search_texts.items()},
        "entity": entity,
        "entity, as of": f"{entity}?as_of=2999-01-01",
        "entity, why": f"{entity}/why",
        "entity, timeline": f"{entity}/timeline",
        "entity, merge": f"{entity}/merge?other={second['id']}",
        "review": "/review",
        "jobs": "/jobs",
        "job": f"/jobs/{hub.jobs()[0]['jobId']}",
        "lineage, a column": f"/lineage?column={path}",
    }


def main() -> None:
    row_count, report = create_argument_parser(__doc__, 1_000_000).parse_args().rows, Report()
    with create_temporary_project() as root, Hub(root) as hub:
        run_command(build_goldhub_command("master", get_people_csv(row_count)), root)
        index_seconds = measure_seconds(MaintenanceService(hub).update_word_index)  # as the server does after a load
        report.add_result("building the search indexes", index_seconds, "s")
        with start_server(hub, "--workers", "1", "--no-schedules") as client:
            for name, url in build_page_urls(hub).items():
                median_seconds = statistics.median(measure_get_seconds(client, url) for _ in range(REPEAT_COUNT))
                report.add_result(
                    f"{name} (median)",
                    1000 * median_seconds,
                    "ms",
                    at_most=SEARCH_TARGET_MS if name.startswith("ranked") else TARGET_MS,
                )
    report.print_and_exit()


if __name__ == "__main__":
    main()
