"""Writes the log in Caffe's format, which scripts such as parse_log.py read."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime


class CaffeFormatter(logging.Formatter):
    """Formats a record as glog does: `I0102 08:37:51.824574  9266 report.py:72] Solving LeNet`."""

    def format(self, record: logging.LogRecord) -> str:
        when = f"{datetime.fromtimestamp(record.created):%m%d %H:%M:%S.%f}"
        letter = "F" if record.levelno == logging.CRITICAL else record.levelname[0]
        return f"{letter}{when} {record.process:5} {record.filename}:{record.lineno}] {record.getMessage()}"


@contextmanager
def caffe_log(level: int = logging.INFO) -> Iterator[None]:
    """Sends jcaffe's log, from `level` up, to the standard error stream in Caffe's format while the context lasts."""
    logger, handler = logging.getLogger("jcaffe"), logging.StreamHandler(sys.stderr)
    handler.setFormatter(CaffeFormatter())
    before = logger.level
    logger.setLevel(level)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(before)
