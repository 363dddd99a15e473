"""Parsing and formatting of timestamps."""

import re
from datetime import UTC, datetime, timedelta

from goldhub.common.errors import UsageError

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
ZONED_DATE_PATTERN = r"^(\d{4}-\d\d-\d\d)(Z|[-+]\d\d:\d\d)$"  # XML Schema allows it, and parseDate returns it
_MAX_EPOCH_MILLISECONDS = 253_402_300_799_999  # the end of the year 9999


def parse_timestamp(value: str | datetime) -> datetime:
    """Parse the ISO 8601 `value` to a UTC datetime. A missing offset means UTC, in which Goldhub shows all times."""
    try:
        time = value
        if isinstance(time, str):  # Python would parse the offset of a date without a time as its time of day
            time = datetime.fromisoformat(re.sub(ZONED_DATE_PATTERN, r"\1T00:00\2", time.strip()))
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except ValueError, OverflowError:
        raise UsageError(f'"{value}" is not a time. Write it as 2027-01-31 or 2027-01-31T09:30:00Z.') from None


def format_timestamp(time: datetime) -> str:
    return time.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def format_epoch_milliseconds(epoch_milliseconds: int) -> str:
    offset = timedelta(milliseconds=min(epoch_milliseconds, _MAX_EPOCH_MILLISECONDS))
    return (EPOCH + offset).isoformat(timespec="milliseconds")
