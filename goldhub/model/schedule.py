"""The `schedule` key of a flow file, which schedules flow runs and change exports."""

from dataclasses import dataclass
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from goldhub.common.errors import ProjectError
from goldhub.common.urls import has_inline_secret, is_database_url
from goldhub.model.flow_definition import Flow
from goldhub.model.option_keys import parse_strictly
from goldhub.model.option_types import Bool, Options, PositiveInt, Strings, Text, one_of

_TRIGGER_KEYS = ("cron", "interval", "rrule")


class ExportOptions(Options):
    key_label = "key"

    path: Text = ""
    type: Annotated[str, one_of("entity", "record")] = "entity"
    entity: Text = ""
    table: Text = ""


class ScheduleOptions(Options):
    key_label = "key"

    cron: Text = ""
    interval: PositiveInt = None
    rrule: Text = ""
    timezone: Text = ""
    steps: Strings = ()
    full: Bool = False
    export: ExportOptions | None = None


@dataclass(frozen=True)
class Schedule:
    location: str
    trigger_type: str  # cron, interval (in seconds) or rrule
    trigger: str | int
    timezone: str
    parameters: dict[str, Any]  # of the run, or of the export
    is_export: bool

    def __str__(self) -> str:
        return f"every {self.trigger} s" if self.trigger_type == "interval" else f"{self.trigger} ({self.timezone})"


def parse_schedules(flow: Flow) -> list[Schedule]:
    """Parse the `schedule` of `flow`: a cron expression, an object, or a list of either."""
    entries = flow.schedule if isinstance(flow.schedule, list) else [flow.schedule]
    return [_parse_schedule({"cron": entry} if isinstance(entry, str) else entry, flow) for entry in entries if entry]


def _parse_schedule(entry: Any, flow: Flow) -> Schedule:
    location = f"{flow.file}: schedule"
    options = parse_strictly(ScheduleOptions, entry, location)
    trigger_types = [key for key in _TRIGGER_KEYS if getattr(options, key)]
    if len(trigger_types) != 1:
        raise ProjectError(f'{location} needs one of cron, interval and rrule, such as {{"cron": "0 2 * * *"}}.')
    [trigger_type] = trigger_types
    timezone = options.timezone or "UTC"
    try:
        ZoneInfo(timezone)
    except KeyError, ValueError, OSError:
        raise ProjectError(f'{location}: "{timezone}" is no time zone. Europe/London is one.') from None
    parameters = (
        _get_export_parameters(options.export, f"{location}: export")
        if options.export
        else _get_run_parameters(options, flow, location)
    )
    return Schedule(location, trigger_type, getattr(options, trigger_type), timezone, parameters, bool(options.export))


def _get_run_parameters(options: ScheduleOptions, flow: Flow, location: str) -> dict[str, Any]:
    if unknown_steps := [number for number in options.steps if number not in flow.entries]:
        raise ProjectError(f"{location}: the flow has no step {unknown_steps[0]}. It has: {', '.join(flow.entries)}.")
    return {"steps": [int(number) for number in options.steps], "full": options.full}


def _get_export_parameters(options: ExportOptions, location: str) -> dict[str, Any]:
    if has_inline_secret(options.path):
        raise ProjectError(f"{location}: path holds a password. Write ${{NAME}} for an environment variable instead.")
    if bool(options.table) != is_database_url(options.path):
        raise ProjectError(f"{location}: table is needed when path is a database URL, and only then.")
    if not options.table and "{time}" not in options.path:
        raise ProjectError(f"{location}: path needs {{time}} in it, or each export would replace the last.")
    parameters = {"path": options.path, "type": options.type, "entity": options.entity or None}
    return parameters | ({"table": options.table} if options.table else {})
