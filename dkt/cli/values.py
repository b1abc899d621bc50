"""From the text of an argument to the value of an option. The library checks the value."""

import json
import os
import re
import runpy
from argparse import ArgumentTypeError
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import dkt
from dkt.errors import InputError


def scalar(text: str) -> bool | float | str:
    """True, False, a number or a word."""
    try:
        return float(text)
    except ValueError:
        return {"true": True, "false": False}.get(text.lower(), text)


def mark(text: str) -> Any:
    """A number, if it is written as in JSON, or else the text."""
    try:
        value = json.loads(text)
    except ValueError:
        return text
    return value if type(value) in (int, float) else text


def conditions(text: str) -> Any:
    """``delay > 0`` or ``region in EU,US``; or the lists that the option takes, in JSON."""

    def value(spelt: str) -> Any:
        try:
            return json.loads(spelt)
        except ValueError:
            return spelt.strip().strip("'")

    if text.lstrip().startswith("["):
        return json.loads(text)
    found = re.fullmatch(r"(.+?)([=!<>]=|[=<>]| (?:not in|in|is not|is) )(.+)", text)
    if not found:
        raise ArgumentTypeError("write a condition such as 'region == EU', or a list in JSON")
    column, operator, given = map(str.strip, found.groups())
    several = operator.endswith("in")
    return [
        (
            column,
            operator,
            [*map(value, given.strip("[]()").split(","))] if several else value(given),
        )
    ]


def several(text: str) -> Any:
    """A scalar, or a list of them with commas between."""
    values = [scalar(part.strip()) for part in text.split(",")]
    return values if len(values) > 1 else values[0]


def sides(text: str) -> Any:
    """Like `several`, but a slash parts x's values from y's."""
    values = tuple(map(several, text.split("/", 1)))
    return values if len(values) > 1 else values[0]


def json_object(text: str) -> dict[str, Any]:
    """A JSON object, or the path of a file that holds one. It may be secret, so is never shown."""
    try:
        value = json.loads(text if text.lstrip().startswith("{") else Path(text).read_bytes())
    except (OSError, ValueError):
        value = None
    if not isinstance(value, dict):
        raise ArgumentTypeError("give a JSON object, or the path of a file that holds one")
    return value


def per_column(text: str) -> Any:
    """Numbers as for `sides`, or a JSON object that gives them by name."""
    return json_object(text) if text.lstrip().startswith("{") or ".json" in text else sides(text)


def scales(text: str) -> Any:
    """As for `per_column`; or those of an earlier result in JSON, or of a saved sketch."""
    if os.path.isdir(text):
        return dkt.load(text)
    try:
        value = per_column(text)
    except ArgumentTypeError as error:
        raise InputError(f"--scales: {error}.") from None
    is_result = isinstance(value, dict) and {"verdict", "scales"} <= value.keys()
    return value["scales"] if is_result else value


def design(text: str) -> Any:
    """``block:64`` is ``Block(64)``."""
    from dkt.designs import DESIGNS

    name, colon, size = text.lower().partition(":")
    if name == "auto" and not colon:
        return name
    sized = name in DESIGNS and bool(fields(DESIGNS[name]))
    if name not in DESIGNS or (colon and not (sized and size.isdecimal())):
        forms = (f"{name}[:N]" if fields(kind) else name for name, kind in DESIGNS.items())
        raise InputError(f"--design {text} is unknown. Use auto, {', '.join(forms)}.")
    return DESIGNS[name](*([int(size)] if colon else []))


def names_function(text: str) -> bool:
    return text.rpartition(":")[0].endswith(".py")


def function(text: str) -> Callable[..., Any]:
    """``model.py:score`` runs that file. The function travels by value, so workers need no copy."""
    if not names_function(text):
        raise InputError(f"{text} does not name a function. Write FILE.py:NAME.")
    path, _, name = text.rpartition(":")
    found = runpy.run_path(path).get(name)
    if not callable(found):
        raise InputError(f"{path} defines no function {name!r}. Check the name after the colon.")
    return found
