"""Formatting of values, numbers and times for pages. Results are plain text, which the templates escape."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from difflib import SequenceMatcher
from typing import Any
from urllib.parse import quote, urlencode

from rapidfuzz.distance import Prefix

from goldhub.api.values import format_scalar
from goldhub.common.errors import KEYWORD_PATTERN
from goldhub.common.job_status import JobStatus, StepStatus, get_step_statuses
from goldhub.common.timestamps import parse_timestamp

_MAX_DIFF_LENGTH = 300  # characters: the comparison is quadratic
_TITLE_PROPERTY_PATTERN = re.compile(r"(name|title|label)$|^name\.|^(first|last)$", re.IGNORECASE)
_ACTION_LABELS = {
    "accept": "Same",
    "reject": "Different",
    "not-same": "Kept apart",
    "merge": "Merged",
    "unmerge": "Unmerged",
    "pin": "Pinned",
    "unpin": "Unpinned",
    "allow": "Allowed",
    "move": "Moved",
    "household": "Household set:",
    "reset-household": "Household reset:",
}
_RULE_DESCRIPTIONS = {
    "only value": "The only value",
    "only real value": "The only value that is not a placeholder",
    "all values kept": "All values are kept",
    "first of equals": "A tie, so the first record decides",
    "source priority": "The preferred source",
    "most frequent": "The most frequent value",
    "longest": "The longest value",
    "newest": "The most recently updated",
}

DiffSegments = list[tuple[str, bool]]


def build_url(path: str, /, *parts: str, **query: Any) -> str:
    query_string = urlencode({name: value for name, value in query.items() if value})
    return "/".join([path, *(quote(part, safe="") for part in parts)]) + (query_string and f"?{query_string}")


def format_error(error: Exception | str) -> str:
    """Return the message of `error` without a trailing reference to a command, and with options as form labels."""
    message = re.sub(r" See `goldhub [^`]*`\.$", "", str(error))
    return KEYWORD_PATTERN.sub(_format_keyword, message)


def _format_keyword(match: re.Match[str]) -> str:
    label = "confirmation" if match[1] == "confirmed" else match[1].replace("_", " ")
    return f"“{label.capitalize()}”" + ("" if match[2] in ("", "True") else f" {match[2]}")


def format_value(value: Any) -> str:
    if isinstance(value, list):
        return "; ".join(map(format_value, value))
    if isinstance(value, dict):
        return ", ".join(format_value(item) for item in value.values() if item is not None)
    return "" if value is None else format_scalar(value)


def _format_first_value(value: Any) -> str:
    return format_value(value[:1] if isinstance(value, list) else value).strip()


def select_title_paths(golden: Mapping[str, Any]) -> list[str]:
    """Return up to two property paths for an entity's title: its name properties, else its first non-empty ones.

    If one of the two is a full name that shares a word with the other, only the longer is returned.
    """
    texts = {path: text for path, value in golden.items() if (text := _format_first_value(value))}
    name_paths = [path for path in texts if _TITLE_PROPERTY_PATTERN.search(path) and "middle" not in path.lower()]
    paths = (name_paths or list(texts))[:2]
    words = [set(texts[path].casefold().split()) for path in paths]
    if len(paths) == 2 and words[0] & words[1] and len(words[0] | words[1]) > 1:
        return [max(paths, key=lambda path: len(texts[path]))]
    return paths


def format_title(golden: Mapping[str, Any]) -> str:
    title = " ".join(_format_first_value(golden[path]) for path in select_title_paths(golden)) or "Unnamed entity"
    return title if len(title) <= 80 else f"{title[:79]}…"


def shorten_name(name: str, max_length: int) -> str:
    """Omit the middle of a long `name`, since similar names often differ only at the end."""
    head_length = max_length // 3
    return name if len(name) <= max_length else f"{name[:head_length]}…{name[head_length + 1 - max_length :]}"


def format_origins(origins: Sequence[Any], entity: Mapping[str, Any]) -> str:
    """Return why a golden value was chosen, and from which sources. `origins` are those of one property."""

    def describe_rule(origin: Any) -> str:
        group_name, separator, rule = origin.rule.rpartition(": ")
        is_untimed = rule == "newest" and entity["timed_uris"].isdisjoint(origin.uris)
        description = "Loaded last" if is_untimed else _RULE_DESCRIPTIONS.get(rule, rule.capitalize())
        return f"{description}, with the other {group_name} fields" if separator else description

    counts = Counter(entity["sources"].get(uri) or "no source" for uri in {u for item in origins for u in item.uris})
    sources = ", ".join(f"{source} ({count:,})" if count > 1 else source for source, count in sorted(counts.items()))
    return "; ".join(dict.fromkeys(map(describe_rule, origins))) + (sources and f" · from {sources}")


def diff_values(left: Any, right: Any) -> tuple[DiffSegments, DiffSegments]:
    """Split both values into (text, differs) segments, where `differs` marks text that the other value lacks."""
    left_text, right_text = format_value(left), format_value(right)
    if left_text == right_text or not (left_text and right_text):
        return [(left_text, False)], [(right_text, False)]
    if max(len(left_text), len(right_text)) > _MAX_DIFF_LENGTH:
        prefix_length = Prefix.similarity(left_text, right_text)
        return _split_at_prefix(left_text, prefix_length), _split_at_prefix(right_text, prefix_length)
    matcher = SequenceMatcher(None, left_text, right_text, autojunk=False)
    # Dissimilar values share characters by chance, so a detailed diff would be noise.
    if matcher.ratio() < 0.6:
        return [(left_text, True)], [(right_text, True)]
    opcodes = matcher.get_opcodes()
    return (
        [(left_text[start:end], tag != "equal") for tag, start, end, _, _ in opcodes if start < end],
        [(right_text[start:end], tag != "equal") for tag, _, _, start, end in opcodes if start < end],
    )


def _split_at_prefix(value_text: str, prefix_length: int) -> DiffSegments:
    return [
        segment for segment in ((value_text[:prefix_length], False), (value_text[prefix_length:], True)) if segment[0]
    ]


def format_count(number: int, noun: str = "", plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or (noun and f'{noun}s')}".strip()


def format_estimate(number: int, sample: int | None) -> str:
    """Format `number`, rounded to two significant digits if it was estimated from a sample."""
    return f"≈{round(number, 2 - len(str(number))):,}" if sample and number else f"{number:,}"


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage, never rounding to 0% or 100%."""
    return ">99%" if 0.995 <= fraction < 1 else "<1%" if 0 < fraction <= 0.005 else f"{fraction:.0%}"


def format_score(value: float, probability: bool) -> str:
    return format_percent(value) if probability else f"{round(value, 1):g}"


def format_duration(start: str, end: str | None = None) -> str:
    seconds = ((parse_timestamp(end) if end else datetime.now(UTC)) - parse_timestamp(start)).total_seconds()
    minutes, remaining_seconds = divmod(int(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {remaining_seconds} s" if minutes else f"{seconds:.1f} s"


def format_failures(job: Mapping[str, Any]) -> str:
    """Return the number of failed items of `job`, and of steps that failed as a whole."""
    item_count = sum(response.get("failedEvents", 0) for response in job["stepResponses"].values())
    step_count = list(get_step_statuses(job["stepResponses"]).values()).count(StepStatus.FAILED)
    counts = [format_count(count, noun) for count, noun in ((step_count, "step"), (item_count, "item")) if count]
    return ", ".join(counts) or ("The job" if job["jobStatus"] == JobStatus.FAILED else "0")


FILTERS: dict[str, Callable[..., Any]] = {
    "text": format_value,
    "failures": format_failures,
    "shorten": shorten_name,
    "origins": format_origins,
    "message": format_error,
    "origin_uris": lambda origins: list(dict.fromkeys(uri for origin in origins for uri in origin.uris)),
    "headline": format_title,
    "count": format_count,
    "rough": format_estimate,
    "words": re.compile(r"(?<=[_./])|(?<=[a-z])(?=[A-Z])").split,
    "percent": format_percent,
    "score": format_score,
    "duration": format_duration,
    "time": parse_timestamp,
    "action": lambda name: _ACTION_LABELS.get(name, name),
}
