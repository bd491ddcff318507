"""The node's log: one JSON object a line, and never the text of an exception or a header."""

import json
import logging
import threading
import traceback
from datetime import datetime

_FIELDS = ("job", "pipeline", "state", "peer", "calling", "address", "status", "trace")


def cause_of(error: BaseException) -> str:
    """What went wrong, without the exception's own text, which may quote a patient's details."""
    inner = getattr(error, "orig", error)  # SQLAlchemy wraps SQLite's errors
    named = getattr(inner, "strerror", None) or getattr(inner, "sqlite_errorname", None)
    return str(named or type(error).__name__)


def trace_of(error: BaseException) -> str:
    """Where an exception came from."""
    return "".join(traceback.format_tb(error.__traceback__))


def timestamp(seconds: float, timespec: str = "seconds") -> str:
    """A Unix time in ISO 8601, with the local offset."""
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec=timespec)


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {key: getattr(record, key) for key in _FIELDS if getattr(record, key, None)}
        line = {
            "time": timestamp(record.created, "milliseconds"),
            "level": record.levelname.lower(),
        }
        return json.dumps({**line, "message": record.getMessage(), **fields})


def start_node_log() -> None:
    """Send the log to standard error."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("dicomnode").setLevel(logging.INFO)
    threading.excepthook = lambda failed: log_fault("A thread", failed.exc_value or Exception())


def log_fault(what: str, error: BaseException) -> None:
    """Log an exception that reached a thread's boundary."""
    logging.getLogger(__name__).error(
        "%s raised %s.", what, cause_of(error), extra={"trace": trace_of(error)}
    )
