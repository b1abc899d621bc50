"""The ``dkt`` command. It imports NumPy and Dask only once the arguments have been parsed."""

import io
import json
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout, suppress
from typing import TextIO

from dkt.cli.parser import parse
from dkt.data.failures import redact
from dkt.errors import InputError

FAILED = 2
INTERRUPTED = 128 + signal.SIGINT


def _run(arguments: Sequence[str]) -> int:
    try:
        # argparse would hide a failure to print the help or the version.
        with redirect_stdout(io.StringIO()) as answer:
            given = parse(arguments)
    except SystemExit:
        sys.stdout.write(answer.getvalue())
        return 0
    return given.pop("run")(given)


def _last_words(stream: TextIO, text: str) -> None:
    """Python flushes once more as it exits, and a failure then would change the exit code."""
    try:
        print(text, end="", file=stream, flush=True)
    except (OSError, ValueError):
        with suppress(OSError, ValueError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _complaint(error: BaseException) -> tuple[str, str]:
    """What went wrong, and how stderr says it."""
    if isinstance(error, KeyboardInterrupt):
        return "interrupted", "dkt: interrupted\n"
    if isinstance(error, InputError | OSError | MemoryError):
        message = redact(str(error)) or type(error).__name__
        return message, "" if isinstance(error, BrokenPipeError) else f"dkt: error: {message}\n"
    lines = traceback.format_exception(error)
    return redact(f"{type(error).__name__}: {error}"), redact("".join(lines))


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code.

    Python exits with 1 after an uncaught error, which here means "difference". So every error is
    caught, and so is an exit called by a user's function.
    """
    arguments, out, errors = sys.argv[1:] if arguments is None else arguments, "", ""
    with redirect_stderr(sys.stderr or io.StringIO()):  # None if the caller closed it
        try:
            if sys.stdout is None:
                raise OSError("stdout is closed.")
            if isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(errors="backslashreplace")
            code = _run(arguments)
            sys.stdout.flush()
        except BaseException as error:
            code = INTERRUPTED if isinstance(error, KeyboardInterrupt) else FAILED
            message, errors = _complaint(error)
            if "--json" in arguments:
                out = json.dumps({"error": message, "type": type(error).__name__}, indent=2) + "\n"
        _last_words(sys.stdout, out)
        _last_words(sys.stderr, errors)
    return code
