"""Optional logging of Prefect and the server to standard error."""

import json
import logging
from datetime import UTC, datetime

_EXTRA_FIELDS = ("job", "flow_name", "flow_run_id", "task_run_name", "task_run_id")


class JsonLinesFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            **{name: getattr(record, name) for name in _EXTRA_FIELDS if hasattr(record, name)},
        }
        if record.exc_info and record.exc_info[0]:
            line["error"] = record.exc_info[0].__name__  # the message may contain record values
        return json.dumps(line, default=str)


def configure_logging(log_format: str) -> None:
    """Log to standard error in `log_format`.

    Call before importing Prefect, which then leaves the root logger unchanged.
    """
    handler = logging.StreamHandler()
    text_formatter = logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s")
    handler.setFormatter(JsonLinesFormatter() if log_format == "json" else text_formatter)
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("goldhub").setLevel(logging.INFO)
