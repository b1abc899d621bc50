"""The commands, and which flags each takes."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

from dkt.cli import commands, periods, streams
from dkt.cli.demo import demo
from dkt.cli.flags import SECTIONS, spelt
from dkt.cli.locate import locate
from dkt.cli.migrate import migrate
from dkt.errors import InputError
from dkt.options import offered_by
from dkt.version import __version__

_EXITS = "Exit codes: 0 no difference found, 1 a difference, 2 an error, 3 inconclusive."
_INPUT = "a path or URL of Zarr, NetCDF, Parquet, CSV or .npy"
_TWO = {"x": _INPUT, "y": "likewise"}


def _flags(question: str, *own: str, without: tuple[str, ...] = ()) -> list[str]:
    """The question's options, those that every command has, and its ``own``."""
    return [
        *(name for name in offered_by(question) if name not in without),
        "scheduler",
        "json",
        *own,
    ]


def _test_flags(*without: str) -> list[str]:
    return _flags("test", "dry_run", "report", without=without)


_PRIVATE, _ROBUST = _flags("private"), _flags("robust")


class Command(NamedTuple):
    help: str
    run: Callable[[dict[str, Any]], int]
    inputs: dict[str, str]
    flags: Sequence[str]


def _bounded(name: str) -> Callable[[dict[str, Any]], int]:
    return partial(commands.bounded_test, name)


COMMANDS = {
    "demo": Command("write two Zarr stores and test them on a local cluster", demo, {}, ()),
    "mmd": Command(
        "do X and Y come from one distribution?",
        partial(commands.kernel_test, "mmd"),
        _TWO,
        _test_flags("sampler"),
    ),
    "hsic": Command(
        "are X and Y independent?",
        partial(commands.kernel_test, "hsic"),
        _TWO,
        _test_flags("paired", "sampler"),
    ),
    "ksd": Command(
        "does X come from the model with this score?",
        partial(commands.kernel_test, "ksd"),
        {"x": _INPUT, "score": "the gradient of the log density: stored like X, or FILE.py:NAME"},
        _test_flags("paired"),
    ),
    "locate": Command(
        "in which columns or cells do X and Y differ?",
        locate,
        _TWO,
        _flags("locate", "out", "report"),
    ),
    "sketch": Command(
        "save a small summary of X, which mmd, check and monitor take in its place",
        streams.sketch,
        {"x": _INPUT, "out": "the path or URL of the sketch"},
        _flags("sketch", "like", "allow_rows", "append", "last"),
    ),
    "check": Command(
        "is X unusual among the periods of a sketch?",
        periods.check,
        {"reference": "a sketch that was made with --by", "x": _INPUT},
        _flags("check", "report"),
    ),
    "scan": Command(
        "which periods of X are odd, and when did it change?",
        periods.scan,
        {"x": f"{_INPUT}; or a sketch that was made with --by"},
        _flags("scan", "report"),
    ),
    "monitor": Command(
        "have the new rows of X drifted from a sketch?",
        streams.monitor,
        {"reference": "a saved sketch", "x": _INPUT},
        _flags("monitor", "alpha", "state", "batch", "watch"),
    ),
    "migrate": Command(
        "convert what dkt 0.2.0 pickled, so that dkt.load opens it",
        migrate,
        {"old": "a pickled result, sketch or monitor", "new": "a new path or URL"},
        ("storage_options", "json"),
    ),
    "dpmmd": Command("mmd, with differential privacy", _bounded("dpmmd"), _TWO, _PRIVATE),
    "dphsic": Command("hsic, with differential privacy", _bounded("dphsic"), _TWO, _PRIVATE),
    "dcmmd": Command("mmd, allowing for corrupted rows", _bounded("dcmmd"), _TWO, _ROBUST),
    "dchsic": Command("hsic, allowing for corrupted rows", _bounded("dchsic"), _TWO, _ROBUST),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def _add(parser: argparse.ArgumentParser, command: Command) -> None:
    parser.set_defaults(run=command.run)
    for name, text in command.inputs.items():
        parser.add_argument(name, metavar=name.upper(), help=text)
    for title, flags in SECTIONS.items():
        section = parser.add_argument_group(title)
        for name in filter(command.flags.__contains__, flags):
            section.add_argument(spelt(name), **flags[name])


def parse(arguments: Sequence[str] | None) -> dict[str, Any]:
    """The arguments that were given, and under "run" the function that takes them."""
    parser = _Parser(
        "dkt", description="Kernel hypothesis tests on data of any size.", epilog=_EXITS
    )
    parser.add_argument("--version", action="version", version=f"dkt {__version__}")
    choices = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, command in COMMANDS.items():
        usage = " ".join([f"dkt {name}", *map(str.upper, command.inputs), "[options]"])
        own = choices.add_parser(
            name,
            help=command.help,
            usage=usage,
            description=f"dkt {name}: {command.help}",
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        _add(own, command)
    given, unknown = parser.parse_known_args(arguments)
    if unknown:
        # Only flags are repeated: the value after a mistyped one may be a credential.
        flags = [word.partition("=")[0] for word in unknown if word.startswith("--")]
        parser.error(f"unknown flag: {' '.join(flags)}" if flags else "too many arguments")
    return vars(given)
