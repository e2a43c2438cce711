"""Implements glog's flags, which say where a command's log goes and how much of it is kept."""

import argparse
import getpass
import io
import logging
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, redirect_stdout, suppress
from datetime import datetime
from pathlib import Path
from typing import TextIO

from jcaffe.cli.flags import flag, refused, switch
from jcaffe.cli.gflags import CAFFE_COMMANDS
from jcaffe.errors import Error
from jcaffe.training.logs import CaffeFormatter

_LEVELS = {"INFO": logging.INFO, "WARNING": logging.WARNING, "ERROR": logging.ERROR, "FATAL": logging.CRITICAL}

# These flags need no effect: each line is written at once, and there are no verbose messages or native stacks.
_IGNORED_NUMBERS = ("logbuflevel", "logbufsecs", "v")
_IGNORED_SWITCHES = ("drop_log_memory", "symbolize_stacktrace")
_FROM_ENVIRONMENT = ("alsologtostderr", "log_dir", "log_prefix", "logtostderr", "minloglevel", "stderrthreshold")


def declare(parser: argparse.ArgumentParser) -> None:
    """Adds glog's flags to a command. Only `-log_dir` and `-minloglevel` show in its help."""
    hidden = argparse.SUPPRESS
    flag(parser, "log_dir", "a folder to write the log in, too", metavar="FOLDER")
    flag(parser, "minloglevel", "1 leaves only warnings and errors in the log, and 2 only errors", type=int, default=0)
    flag(parser, "log_link", hidden)
    flag(parser, "vmodule", hidden)
    for name, number in {"stderrthreshold": 2, "max_log_size": 1800, "logfile_mode": 0o664}.items():
        flag(parser, name, hidden, type=int, default=number)
    for name in _IGNORED_NUMBERS:
        flag(parser, name, hidden, type=int)
    for name in ("alsologtostderr", "log_prefix"):
        switch(parser, name, hidden, default=True)
    for name in ("logtostderr", "colorlogtostderr", "stop_logging_if_full_disk", *_IGNORED_SWITCHES):
        switch(parser, name, hidden)
    for name in ("alsologtoemail", "logemaillevel", "logmailer"):
        refused(parser, name, "No mail is sent. Keep the log with -log_dir.")
    refused(parser, "log_backtrace_at", "The lines of Caffe's source do not exist here.")


def from_environment() -> list[str]:
    """Returns the flags that variables such as `GLOG_minloglevel` stand for."""
    return [f"-{name}={value}" for name in _FROM_ENVIRONMENT if (value := os.environ.get(f"GLOG_{name}"))]


@contextmanager
def configure_logging(arguments: argparse.Namespace) -> Iterator[None]:
    """Sends jcaffe's log to the standard error stream and to log files, as the flags ask, while the context lasts.

    An `Error` that ends the context becomes the last message in the files.
    """
    logger, has_standard_numbers = logging.getLogger("jcaffe"), arguments.command in CAFFE_COMMANDS
    is_also_on_stderr = arguments.logtostderr or arguments.alsologtostderr
    folder = arguments.log_dir or ("" if is_also_on_stderr else tempfile.gettempdir())
    folder = "" if arguments.logtostderr else folder
    formatter = CaffeFormatter() if arguments.log_prefix else logging.Formatter()
    with ExitStack() as stack:
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(_level(max(arguments.minloglevel, 0 if has_standard_numbers or folder else 1)))
        handlers: list[logging.Handler] = []
        if has_standard_numbers or folder:  # otherwise Python's own last resort prints the warnings
            handlers.append(terminal := _Terminal(arguments.colorlogtostderr))
            terminal.setLevel(
                _level(max(0 if is_also_on_stderr else arguments.stderrthreshold, not has_standard_numbers))
            )
            terminal.setFormatter(formatter if has_standard_numbers else None)
            terminal.addFilter(lambda record: record.levelno < logging.CRITICAL)  # the caller prints an `Error`
        for severity in _LEVELS if folder else ():
            file = _LogFile(Path(folder), "caffe" if has_standard_numbers else arguments.command, severity, arguments)
            handlers.append(stack.enter_context(closing(file)))
            file.setFormatter(formatter)
        for handler in handlers:
            logger.addHandler(handler)
            stack.callback(logger.removeHandler, handler)
        if folder and not has_standard_numbers:
            stack.enter_context(redirect_stdout(_LoggedOutput(sys.stdout, logger)))
        try:
            yield
        except Error as error:
            if folder:
                logger.critical("%s", error)
            raise


def _level(number: int) -> int:
    """Returns Python's level for one of glog's, which count from 0 for INFO."""
    return logging.INFO + 10 * max(number, 0)


class _Terminal(logging.StreamHandler):
    def __init__(self, colours: bool) -> None:
        super().__init__(sys.stderr)
        self._colours = colours and sys.stderr.isatty()

    def format(self, record: logging.LogRecord) -> str:
        line = super().format(record)
        return f"\033[0;33m{line}\033[m" if self._colours and record.levelno > logging.INFO else line


class _LoggedOutput(io.TextIOBase):
    """A stream that forwards text and also logs each line, because Caffe's tools log what these commands print."""

    def __init__(self, stream: TextIO, logger: logging.Logger) -> None:
        self._stream, self._logger, self._line = stream, logger, ""

    def write(self, text: str) -> int:
        *lines, self._line = (self._line + text).split("\n")
        for line in lines:
            self._logger.info("%s", line, stacklevel=2)
        return self._stream.write(text)

    def flush(self) -> None:
        self._stream.flush()


class _LogFile(logging.Handler):
    """Writes the messages of one severity and above, under glog's names. The file is made for the first of them."""

    def __init__(self, folder: Path, program: str, severity: str, arguments: argparse.Namespace) -> None:
        super().__init__(_LEVELS[severity])
        self._folder, self._program, self._severity, self._arguments = folder, program, severity, arguments
        self._file: io.FileIO | None = None
        self._has_failed = False
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise Error(f"-log_dir {folder}: no file can be written there: {error.strerror}.") from None

    def emit(self, record: logging.LogRecord) -> None:
        if self._has_failed and self._arguments.stop_logging_if_full_disk:
            return
        try:
            if self._file is None or self._file.tell() >= max(self._arguments.max_log_size, 1) << 20:
                self._file = self._next_file()
            self._file.write(f"{self.format(record)}\n".encode(errors="backslashreplace"))
        except OSError as error:  # a run is worth more than its log
            if not self._has_failed:
                print(f"The log in {self._folder} cannot be written: {error.strerror}.", file=sys.stderr)
            self._has_failed = True

    def close(self) -> None:
        if self._file:
            self._file.close()
        super().close()

    def _next_file(self) -> io.FileIO:
        now, user = datetime.now(), "invalid-user"
        with suppress(OSError, KeyError):  # an account may have no name
            user = getpass.getuser()
        name = f"{self._program}.{platform.node()}.{user}.log.{self._severity}.{now:%Y%m%d-%H%M%S}.{os.getpid()}"
        mode = self._arguments.logfile_mode
        file = io.FileIO(self._folder / name, "a", opener=lambda path, flags: os.open(path, flags, mode))
        if self._file:
            self._file.close()
        file.write(f"Log file created at: {now:%Y/%m/%d %H:%M:%S}\nRunning on machine: {platform.node()}\n".encode())
        links = {self._folder: Path(name)}
        if self._arguments.log_link:
            links[Path(self._arguments.log_link)] = (self._folder / name).absolute()
        for folder, target in links.items():
            with suppress(OSError):  # as in glog: not every file system has links
                if (link := folder / f"{self._program}.{self._severity}").is_symlink():
                    link.unlink()
                link.symlink_to(target)
        return file
