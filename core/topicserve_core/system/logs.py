"""Logs for the commands that run until they are stopped. A record's `extra` gives its fields."""

import logging
from dataclasses import dataclass
from typing import Literal

from pythonjsonlogger.core import RESERVED_ATTRS
from pythonjsonlogger.json import JsonFormatter

from topicserve_core.system.terminal import escape_controls

LogFormat = Literal["text", "json"]
LogLevel = Literal["debug", "info", "warning"]


@dataclass(frozen=True)
class LogSettings:
    format: LogFormat = "text"
    level: LogLevel = "info"


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Later lines are indented, so that a name with a line break cannot pass for a record.
        return escape_controls(super().format(record)).replace("\n", "\n  ")

    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = (f"{k}={v}" for k, v in vars(record).items() if k not in RESERVED_ATTRS)
        return " ".join([super().formatMessage(record), *fields])


def start_logging(settings: LogSettings) -> None:
    handler = logging.StreamHandler()
    if settings.format == "json":
        names = {"levelname": "level", "name": "logger"}
        fields = ["levelname", "name", "process", "message"]
        handler.setFormatter(JsonFormatter(fields, rename_fields=names, timestamp="time"))
    else:
        handler.setFormatter(_TextFormatter("%(asctime)s %(levelname)s %(message)s"))
    level = logging.getLevelNamesMapping()[settings.level.upper()]
    # Libraries never log at debug, where they might quote a document.
    logging.basicConfig(level=max(level, logging.INFO), handlers=[handler])
    for package in ("core", "server", "trainer"):
        logging.getLogger(f"topicserve_{package}").setLevel(level)
