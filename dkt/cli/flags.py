"""Every flag. Those of the library's options come from its table, and keep its defaults."""

from argparse import BooleanOptionalAction
from typing import Any

from dkt.cli.values import conditions, json_object, mark, per_column, scalar, several, sides
from dkt.options import TABLE, Option

Flag = dict[str, Any]

SPELLINGS: dict[str, Flag] = {
    "switch": {"action": "store_true"},
    "toggle": {"action": BooleanOptionalAction},
    "word": {"metavar": "HOW", "type": scalar},
    "name": {"metavar": "NAME"},
    "names": {"metavar": "NAME", "action": "append"},
    "marks": {"metavar": "VALUE", "type": mark, "action": "append"},
    "conditions": {"metavar": "CONDITION", "type": conditions, "action": "extend"},
    "span": {"metavar": "ROWS|DURATION", "type": mark},
    "period": {"metavar": "NAME|LENGTH|ROWS", "type": mark},
    "number": {"metavar": "NUMBER", "type": float},
    "whole": {"metavar": "N", "type": int},
    "several": {"metavar": "VALUES", "type": several},
    "sides": {"metavar": "VALUES", "type": sides},
    "columns": {"metavar": "VALUES", "type": per_column},
    "areas": {"metavar": "NAME|VALUES", "type": per_column},
    "json": {"metavar": "JSON", "type": json_object},
    "path": {"metavar": "PATH"},
    "design": {"metavar": "NAME[:N]"},
    "function": {"metavar": "FILE.py:NAME"},
    "scales": {"metavar": "VALUES"},
}


def _flag(spelling: str, help: str, **more: Any) -> Flag:
    return SPELLINGS[spelling] | {"help": help, **more}


def _flag_of(name: str, option: Option) -> Flag:
    flag, words = _flag(option.values.spelling, option.help, dest=name), option.values.choices
    if words and "metavar" in flag:
        flag["help"] += f": {', '.join(str(word).lower() for word in words)}"
    if flag.get("action") in ("append", "extend"):
        flag["help"] += "; repeat it for several"
    if option.required:
        flag |= {"required": True, "help": f"{flag['help']} (required)"}
    return flag


def spelt(name: str) -> str:
    return "--seed" if name == "rng" else f"--{name.replace('_', '-')}"


SECTIONS: dict[str, dict[str, Flag]] = {}
for _name, _option in TABLE.items():
    SECTIONS.setdefault(_option.section, {})[_name] = _flag_of(_name, _option)

SECTIONS["method"]["like"] = _flag("path", "use this sketch's features, so that the two compare")
SECTIONS["running"] |= {
    "scheduler": _flag("name", "a Dask scheduler's address or file", metavar="ADDRESS"),
    "allow_rows": _flag("switch", "save a sketch even if its sums could be solved for its rows"),
    "append": _flag(
        "switch", "add to OUT only the rows appended to X since it was saved, or its new periods"
    ),
    "last": _flag("whole", "keep only so many of the latest periods"),
    "state": _flag("path", "keep the monitor here between calls", required=True),
    "batch": _flag("switch", "X is a new batch, and not a store that grows"),
    "watch": _flag("number", "look again after so many seconds, until there is an alarm"),
    "dry_run": _flag("switch", "print the plan and stop"),
    "json": _flag("switch", "print JSON"),
    "report": _flag("path", "also write a self-contained page", metavar="FILE.html"),
    "out": _flag("path", "also write every cell's result, to a new store", metavar="FILE.zarr"),
}
