"""One JSON object a line, on standard error. No line can hold a token."""

import json
import logging
import sys
from datetime import UTC, datetime

from chisel_broker import tokens

_LOG = logging.getLogger("chisel_broker")
_LOG.addHandler(logging.NullHandler())


def info(event: str, **fields: object) -> None:
    _LOG.info(event, extra={"fields": fields})


def warning(event: str, **fields: object) -> None:
    _LOG.warning(event, extra={"fields": fields})


def crash(event: str, **fields: object) -> None:
    """With the exception that is being handled."""
    _LOG.exception(event, extra={"fields": fields})


def start() -> None:
    """Libraries' warnings take the same form."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonLines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    _LOG.setLevel(logging.INFO)


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return tokens.scrubbed(json.dumps(line, default=str))
