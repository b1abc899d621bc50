"""What each command does. It is given its arguments by name, and returns the exit code."""

import json
import logging
import sys
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Any

import dkt
from dkt.cli import values
from dkt.errors import InputError

EXIT_CODES = {"no difference": 0, "difference": 1, "inconclusive": 3}

Given = dict[str, Any]

# These import the library or run the user's code, so they wait until parsing is over.
_CONVERTED = {"design": values.design, "sampler": values.function, "scales": values.scales}


@contextmanager
def _cluster(scheduler: str) -> Iterator[None]:
    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    from dkt.cli.cluster import connect

    # The client logs a traceback for each failure that it then raises.
    logging.getLogger("distributed.client").addFilter(lambda entry: not entry.exc_info)
    with connect(scheduler) as client:
        try:
            yield
        except KilledWorker as error:
            raise OSError(" ".join([str(error), *getattr(error, "__notes__", ())])) from None
        except Exception as error:
            cut_off = isinstance(error, CommClosedError | CancelledError)
            if client.status == "running" and not cut_off:
                raise
            raise ConnectionError(
                f"Lost the scheduler {scheduler} ({type(error).__name__}). Check that it is "
                "running, and run the command again. With --checkpoint, such a run can go on."
            ) from None


@contextmanager
def running(given: Given) -> Iterator[None]:
    """Join any cluster, and turn what is left in ``given`` into the library's options.

    Meanwhile whatever a user's function prints goes to stderr, so stdout holds only the result.
    """
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))
        given.setdefault("progress", sys.stderr.isatty())
        for name in given.keys() & _CONVERTED:
            given[name] = _CONVERTED[name](given[name])
        for name in ("dim", "variables", "exclude"):
            if len(given.get(name, ())) == 1:
                (given[name],) = given[name]
        if "scheduler" in given:
            stack.enter_context(_cluster(given.pop("scheduler")))
        yield


def output_path(given: Given, name: str, *suffixes: str) -> Path | None:
    """Check where a file will go, before the work that it records."""
    if name not in given:
        return None
    path = Path(given.pop(name))
    # The suffix also keeps a slip of the hand from replacing an input.
    if path.suffix.lower() not in suffixes or path.is_dir() or not path.parent.is_dir():
        raise InputError(f"--{name} {path}: name a {suffixes[0]} file in a folder that exists.")
    return path


def show(result: Any, as_json: bool) -> None:
    print(result.to_json() if as_json else result, flush=True)


@contextmanager
def showing(text: str) -> Iterator[None]:
    """Print a result once its files are written. If that fails, stdout is left for the error."""
    try:
        yield
    except BaseException:
        print(text, file=sys.stderr)
        raise
    print(text)


def write_report(found: Any, path: Path | None) -> None:
    if path is not None:
        from dkt.report import html

        html.write_report(found, path)


def kernel_test(name: str, given: Given) -> int:
    x, other = given.pop("x"), given.pop("score" if name == "ksd" else "y")
    as_json, dry_run = given.pop("json", False), given.pop("dry_run", False)
    report = output_path(given, "report", ".html", ".htm")
    for flag in ("kernel", "bandwidth"):
        if name != "hsic" and isinstance(given.get(flag), tuple):
            raise InputError(
                f"--{flag}: a slash goes with hsic only. Part several values by commas."
            )
    test = {"mmd": dkt.mmd_test, "hsic": dkt.hsic_test, "ksd": dkt.ksd_test}[name]
    with running(given):
        if name == "ksd" and values.names_function(other):
            other = values.function(other)
        result = dkt.plan(name, x, other, **given) if dry_run else test(x, other, **given)
    if dry_run:
        print(json.dumps(asdict(result), indent=2) if as_json else result)
        return 0
    with showing(result.to_json() if as_json else str(result)):
        write_report(result, report)
    return EXIT_CODES[result.verdict]


def bounded_test(name: str, given: Given) -> int:
    x, y, as_json = given.pop("x"), given.pop("y"), given.pop("json", False)
    tests = {"dpmmd": dkt.dpmmd, "dphsic": dkt.dphsic, "dcmmd": dkt.dcmmd, "dchsic": dkt.dchsic}
    with running(given):
        result = tests[name](x, y, **given)
    show(result, as_json)
    return EXIT_CODES[result.verdict]
