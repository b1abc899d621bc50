"""The one table of options. Signatures, checks, flags and docs/options.md all come from it.

It imports only the standard library, so that ``dkt --help`` is instant.
"""

# ruff: noqa: RUF009
import difflib
import functools
import inspect
import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields
from datetime import timedelta
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeVar

from dkt.designs import DESIGNS, Design, Fourier
from dkt.errors import InputError

BOUNDED = ("private", "robust")
"""The questions whose statistics one row can move only so far."""
_JOINT = ("test", *BOUNDED)
_DECIDING = (*_JOINT, "locate")
_SAVING = (*_DECIDING, "sketch")
_WITH_KERNELS = (*_JOINT, "estimate", "sketch")
_BY_PERIOD = ("check", "scan")
QUESTIONS = (*_SAVING, "estimate", "monitor", *_BY_PERIOD)

POOLINGS = ("fuse", "max", "mean")
WEIGHTINGS = ("uniform", "increasing", "decreasing", "centred")
MOST_RESAMPLES = {"test": 1_000_000, "locate": 100_000, **dict.fromkeys(BOUNDED, 20_000)}


def _plain(value: Any) -> Any:
    return value.item() if getattr(value, "ndim", None) == 0 else value


def _is_one_of(value: Any, choices: Collection[object]) -> bool:
    return isinstance(value := _plain(value), str | bool | None) and value in choices


def check_choice(name: str, value: Any, choices: Collection[object]) -> Any:
    if not _is_one_of(value, choices):
        raise InputError(f"{name}={value!r} is not one of {', '.join(map(repr, choices))}.")
    return _plain(value)


def check_number(
    name: str, value: Any, low: float, high: float = math.inf, *, whole: bool = False
) -> Any:
    """Require ``low < value < high``."""
    kind = Integral if whole else Real
    if isinstance(value, bool) or not isinstance(value, kind) or not low < float(value) < high:
        limit = "" if math.isinf(high) else f" and below {high:,}"
        number = "a whole number" if whole else "a number"
        raise InputError(f"{name}={value!r}: give {number} above {low}{limit}.")
    return int(float(value)) if whole else value


class Values(NamedTuple):
    """What an option may be."""

    spelling: str
    """How a command line writes it: a key of `dkt.cli.flags.SPELLINGS`."""
    check: Callable[[str, Any], Any] = lambda _, value: value
    """Refuses a value, or returns it in its usual form. What needs the data is checked later."""
    choices: tuple[object, ...] = ()


def _one_of(*choices: object, spelling: str = "word") -> Values:
    return Values(spelling, lambda name, value: check_choice(name, value, choices), choices)


def _above(low: float, high: float = math.inf, *, whole: bool = False) -> Values:
    def check(name: str, value: Any) -> Any:
        return check_number(name, value, low, high, whole=whole)

    return Values("whole" if whole else "number", check)


def _from_zero(high: float = math.inf) -> Values:
    def check(name: str, value: Any) -> Any:
        zero = isinstance(value, Real) and value is not False and value == 0
        return value if zero else check_number(name, value, 0, high)

    return Values("number", check)


def _tolerance(name: str, value: Any) -> Any:
    check = _from_zero().check
    if isinstance(value, Mapping):
        return {str(key): check(f"{name}[{key!r}]", each) for key, each in value.items()}
    return check(name, value)


def _design(name: str, value: Any) -> Any:
    design = DESIGNS.get(value.lower(), value) if isinstance(value, str) else value
    design = design() if isinstance(design, type) and issubclass(design, Design) else design
    if not isinstance(design, Design) and not _is_one_of(design, ["auto"]):
        names = ", ".join(f"dkt.{kind.__name__}()" for kind in DESIGNS.values())
        raise InputError(f"{name}={value!r} is unknown. Use 'auto' or one of {names}.")
    if isinstance(design, Fourier) and design.features % 2:
        raise InputError(f"{design}: give an even number, for a cosine and a sine each.")
    return design


def _weights(name: str, value: Any) -> Any:
    return check_choice(name, value, WEIGHTINGS) if isinstance(value, str) else value


def _nu(name: str, value: Any) -> Any:
    return value if callable(value) else check_number(name, value, 0)


def _seed(name: str, value: Any) -> Any:
    if not hasattr(value, "bit_generator") and not (
        isinstance(value, Integral) and int(value) >= 0
    ):
        raise InputError(
            f"{name}={value!r}: give a whole number from 0 up, a NumPy Generator, or None."
        )
    return value


def _marks(name: str, value: Any) -> tuple[int | float | str, ...] | None:
    several = isinstance(value, Collection) and not isinstance(value, str | bytes | Mapping)
    marks = list(map(_plain, value if several and getattr(value, "ndim", None) != 0 else [value]))
    if not all(type(mark) in (int, float, str) for mark in marks):
        raise InputError(f"{name}={value!r}: give a number or a string, or a list of them.")
    return tuple(sorted({mark for mark in marks if mark == mark}, key=repr)) or None


_OPERATORS = ("==", "!=", "<", "<=", ">", ">=", "in", "not in", "is", "is not")


def _filters(name: str, value: Any) -> Any:
    """As lists of conditions, of which a row must meet all in some one list."""

    def is_condition(item: Any) -> bool:
        return isinstance(item, list | tuple) and len(item) == 3 and isinstance(item[0], str)

    def condition(item: Any) -> tuple[str, str, Any]:
        if not is_condition(item):
            raise InputError(
                f"{name} must be a list of conditions such as ('region', '==', 'EU'), or a list of "
                "such lists, of which a row must meet one."
            )
        column, operator, given = item
        operator = check_choice(
            f"{name}: operator", "==" if operator == "=" else operator, _OPERATORS
        )
        several = isinstance(given, Collection) and not isinstance(given, str | bytes)
        values = [
            _plain(v.astype("M8[us]") if type(v).__name__ == "datetime64" else v)
            for v in (given if several else [given])
        ]
        is_gap = operator.startswith("is")
        if several != operator.endswith("in") or any((v is None) != is_gap for v in values):
            raise InputError(
                f"{name}: {column} {operator} cannot take that value. 'in' and 'not in' take a "
                "list, 'is' and 'is not' take None, and the others take one value."
            )
        return column, operator, tuple(sorted(values, key=repr)) if several else values[0]

    lists: Any = value if isinstance(value, list | tuple) else [None]
    lists = [lists] if any(map(is_condition, lists)) else lists
    lists = [own if isinstance(own, list | tuple) and own else [None] for own in lists]
    return tuple(tuple(map(condition, own)) for own in lists) or None


_SECONDS = {"ms": 1e-3, "s": 1, "min": 60, "h": 3600, "D": 86_400, "d": 86_400, "W": 604_800}


def _memory(name: str, value: Any) -> int | timedelta:
    given = value
    if isinstance(value, str) and (spelt := re.fullmatch(r"(\d{1,7}(?:\.\d+)?) ?(\w+)", value)):
        if spelt[2] in _SECONDS:
            value = timedelta(seconds=float(spelt[1]) * _SECONDS[spelt[2]])
    elif getattr(getattr(value, "dtype", None), "kind", None) == "m":
        value = _plain(value.astype("m8[us]"))
    if isinstance(value := _plain(value), timedelta) and value >= timedelta(0):
        return timedelta(seconds=value.total_seconds())
    if type(value) is int and value >= 0:
        return value
    raise InputError(
        f"{name}={given!r}: give a whole number of rows from 0 up, a timedelta, or a duration "
        "such as '30D', in ms, s, min, h, D or W."
    )


def _by(name: str, value: Any) -> Any:
    if getattr(value, "ndim", 0) == 1 or isinstance(value, list):
        return value
    if isinstance(value := _plain(value), str) or (type(value) is int and value > 0):
        return value
    raise InputError(
        f"{name} must be a column's or coordinate's name, a length of time such as '1D', 'file', "
        "a number of rows from 1 up, or an array with a label for each row."
    )


_MOST_ITEMS = 12
_STORE = re.compile(r"://|\.(zarr|nc4?|h5|npy|parquet|pq|csv|tsv)([/.]|$)", re.IGNORECASE)


def is_name(item: Any) -> bool:
    """Whether it names a column or coordinate, and is not the values or the path to them."""
    return isinstance(item, str) and not (
        _STORE.search(item) or ("/" in item and os.path.exists(item))
    )


def items_of(value: Any) -> list[Any]:
    """The names and arrays in ``given``. A list may instead be one array, with a value a row."""
    if not isinstance(value, tuple | list):
        return [] if value is None else [value]
    names = [item for item in value if isinstance(item, str)]
    several = len(value) <= _MOST_ITEMS and len(set(names)) == len(names)
    return list(value) if several and not any(isinstance(v, Real) for v in value) else [value]


_SWITCH = _one_of(True, False, spelling="switch")
_REQUIRED = inspect.Parameter.empty


class Option(NamedTuple):
    section: str
    default: Any
    values: Values
    help: str
    questions: tuple[str, ...]
    defaults: Mapping[str, Any]
    """For the questions whose default is another."""
    only: Mapping[str, tuple[tuple[object, ...], str]]
    """For the questions that narrow it: the values left, and why."""

    def default_for(self, question: str) -> Any:
        return self.defaults.get(question, self.default)

    @property
    def required(self) -> bool:
        return self.default is _REQUIRED


def _section(title: str) -> Callable[..., Any]:
    def option(
        default: Any,
        values: Values,
        help: str,
        questions: tuple[str, ...] = QUESTIONS,
        only: Mapping[str, tuple[tuple[object, ...], str]] = {},
        **defaults: Any,
    ) -> Any:
        row = Option(title, default, values, help, questions, defaults, only)
        return field(default=None if row.required else default, metadata={"row": row})

    return option


_reading, _method, _guarantee, _running = map(
    _section, ("reading", "method", "guarantee", "running")
)


def _if_bounded(*allowed: object, since: str) -> dict[str, tuple[tuple[object, ...], str]]:
    return dict.fromkeys(BOUNDED, (allowed, f"a private or robust test: {since}"))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DataOptions:
    """The options that say how to read the inputs."""

    question: str = "test"

    dim: Any = _reading(None, Values("names"), "the dimensions along which rows lie")
    variables: Any = _reading(None, Values("names"), "use only these variables or columns")
    exclude: Any = _reading(None, Values("names"), "leave out these variables or columns")
    groups: Any = _reading(
        None,
        Values("name"),
        "the labels of the independent units, or the column or coordinate that holds them",
        only={
            **_if_bounded(None, since="a row's label would decide how it is resampled"),
            "estimate": ((None,), "an estimate, on which it has no effect"),
            "sketch": ((None,), "a sketch, which holds runs of consecutive rows"),
            "monitor": ((None,), "a monitor, which takes rows in their order"),
            **dict.fromkeys(_BY_PERIOD, ((None,), "periods, which are the units themselves")),
        },
    )
    by: Any = _reading(
        None,
        Values("period", _by),
        "what cuts the rows into periods: a column or coordinate, a part of a date such as "
        "time.year, a length such as 1D, file, or a number of rows",
        ("sketch", "scan"),
    )
    memory: int | timedelta | None = _reading(
        None,
        Values("span", _memory),
        "rows further apart than this are independent: a number of rows, or a duration such as 30D",
        _DECIDING,
    )
    given: Any = _reading(
        None,
        Values("names"),
        "test what these leave unexplained: columns, parts of a date such as time.month, or arrays",
        ("test", "locate", "sketch", *_BY_PERIOD),
    )
    sample_weight: Any = _reading(
        None,
        Values("name"),
        "each row's weight, or the column or coordinate that holds it",
        ("test", "estimate", "locate"),
    )
    nan_policy: str = _reading(
        "auto",
        _one_of("auto", "omit", "raise"),
        "what to do with gaps; by default they are part of the distribution",
        only=_if_bounded(
            "auto",
            since="a gap is replaced within its row, lest an error or a dropped row depend on it",
        ),
    )
    missing: Any = _reading(None, Values("marks", _marks), "further values that mean a gap")
    filters: Any = _reading(
        None,
        Values("conditions", _filters),
        "use only the rows of tables that meet these conditions, such as region == EU",
        only=_if_bounded(None, since="the number of rows would depend on their values"),
    )
    absent_chunks: str = _reading(
        "auto", _one_of("auto", "fill", "omit"), "what to do with Zarr chunks that are not stored"
    )
    storage_options: Any = _reading(None, Values("json"), "for fsspec, such as credentials")

    def __post_init__(self) -> None:
        for name, option in taken_by(self.question).items():
            if hasattr(self, name):
                value = getattr(self, name)
                if self.question in option.only:
                    _require_narrowed(name, value, *option.only[self.question])
                if value is not None or option.default is not None:
                    object.__setattr__(self, name, option.values.check(name, value))

    @property
    def covariates(self) -> list[str]:
        """The names in ``given`` and ``sample_weight``, whose own columns are not tested."""
        return list(filter(is_name, [*items_of(self.given), *items_of(self.sample_weight)]))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Options(DataOptions):
    """The options of one call. Those that its ``question`` does not take are at their defaults."""

    design: Any = _method(
        "auto",
        Values("design", _design, ("auto", *DESIGNS)),
        "which pairs or features are used",
        _WITH_KERNELS,
    )
    kernel: Any = _method(
        None, Values("sides"), "one or several, such as gaussian, laplace or imq", _WITH_KERNELS
    )
    bandwidth: Any = _method(
        "auto",
        Values("sides"),
        "one or several numbers, or auto, median or quantiles",
        _WITH_KERNELS,
    )
    standardize: bool | str = _method(
        "auto",
        _one_of("auto", True, False, spelling="toggle"),
        "scale columns to unit spread; by default, unless the bandwidth is in numbers",
        _WITH_KERNELS,
        _if_bounded(
            "auto",
            False,
            since="nothing may be measured on the rows, so give center and scale as they are known",
        ),
    )
    cell_weight: Any = _method(
        None,
        Values("areas"),
        "each cell's weight, such as its area: an array, a coordinate's name, or weights by column",
        ("test", "estimate"),
    )
    estimator: str = _method(
        "u", _one_of("u", "v", "paired_u", "paired_v"), "which statistic", ("estimate",)
    )
    alpha: float = _method(
        0.05, _above(0, 1), "the rate of false alarms to allow", (*_DECIDING, *_BY_PERIOD)
    )
    order: str = _method(
        "auto",
        _one_of("auto", "independent"),
        "whether the order of the rows may mean something",
        _SAVING,
    )
    paired: bool = _method(False, _SWITCH, "row i of x goes with row i of y", ("test", "locate"))
    resampling: str = _method(
        "auto",
        _one_of("auto", "permutation", "wild", "parametric"),
        "how the null distribution is drawn",
        ("test",),
    )
    n_resamples: int | None = _method(
        None,
        _above(0, whole=True),
        "how many resamples to draw; by default 999, or more if alpha needs it",
        _DECIDING,
        private=2000,
        robust=500,
    )
    sampler: Any = _method(
        None, Values("function"), "draws from the model, given a Generator and a count", ("test",)
    )
    by_name: bool = _method(
        False,
        _SWITCH,
        "the score takes and returns a mapping from the variables' names to arrays",
        ("test", "estimate"),
    )
    combine: str = _method(
        "aggregate",
        _one_of("aggregate", "bisection", "bonferroni", *POOLINGS),
        "how several kernels give one p-value",
        _JOINT,
        _if_bounded(*POOLINGS, since="only pooling keeps the bound on what one row can change"),
        private="fuse",
        robust="fuse",
    )
    weights: Any = _method(
        "uniform",
        Values("several", _weights, WEIGHTINGS),
        "a number for each kernel, or a rule in their bandwidths",
        _JOINT,
    )
    normalize: bool | str = _method(
        "auto",
        _one_of("auto", True, False, "rms", "sigma"),
        "what statistics are divided by before pooling",
        ("test",),
    )
    nu: Any = _method(None, Values("number", _nu), "the sharpness of fuse's soft maximum", _JOINT)
    tolerance: Any = _method(
        None,
        Values("columns", _tolerance),
        "test whether the effect size exceeds this; for locate, the shift of each mean; for check, "
        "the ratio",
        ("test", "locate", "check"),
    )
    scales: Any = _method(None, Values("scales"), "pin the effect size's scales", ("test",))
    early_stop: bool = _method(
        False,
        _SWITCH,
        "draw chunks at random, and stop reading once the answer is certain",
        ("test",),
    )
    correction: str = _method(
        "max_t",
        _one_of("max_t", "fdr"),
        "whether alpha bounds the chance of any false alarm, or their share of all alarms",
        ("locate",),
    )
    real_landmarks: bool = _method(
        False, _SWITCH, "let a sketch hold real rows, as its landmarks", ("sketch",)
    )
    rng: Any = _method(
        None,
        Values("whole", _seed),
        "the seed of all draws; by default a fresh one, which the result records",
        (*_SAVING, "estimate", *_BY_PERIOD),
        estimate=0,
    )

    epsilon: Any = _guarantee(_REQUIRED, _above(0), "the privacy budget", ("private",))
    delta: float = _guarantee(0.0, _from_zero(1), "the slack in the guarantee", ("private",))
    corrupted: Any = _guarantee(
        _REQUIRED, _above(-1, whole=True), "the most rows that may be corrupt", ("robust",)
    )
    center: Any = _guarantee(0.0, Values("columns"), "each column's public location", BOUNDED)
    scale: Any = _guarantee(1.0, Values("columns"), "each column's public spread", BOUNDED)
    runs: int | None = _guarantee(
        None, _above(0, 513, whole=True), "how many runs of consecutive rows to resample", BOUNDED
    )
    unprotected_checkpoint: bool = _guarantee(
        False, _SWITCH, "allow a checkpoint, which privacy does not cover", ("private",)
    )

    checkpoint: Any = _running(
        None, Values("path"), "save progress here, and go on from it", (*_SAVING, *_BY_PERIOD)
    )
    progress: bool = _running(False, _one_of(True, False, spelling="toggle"), "show a progress bar")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_resamples is not None:
            most = MOST_RESAMPLES[self.question]
            check_number("n_resamples", self.n_resamples, 0, most + 1, whole=True)
        for message, conflict in _CONFLICTS.items():
            if conflict(self):
                raise InputError(message.format(self))

    @classmethod
    def of(cls, question: str, given: Mapping[str, Any]) -> "Options":
        """Name any option that the question does not take, and fill in its defaults."""
        taken = taken_by(question)
        for name in given.keys() - taken:
            close = difflib.get_close_matches(name.replace("seed", "rng"), taken, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"The options are: {', '.join(taken)}."
            raise InputError(f"{name} is not an option here. {hint}")
        defaults = {n: o.defaults[question] for n, o in taken.items() if question in o.defaults}
        return cls(question=question, **{**defaults, **given})

    def first_given(self, names: Iterable[str]) -> str | None:
        """The first of some options, whose defaults are plain, that is not at its default."""
        for name in names:
            if not _is_one_of(getattr(self, name), [TABLE[name].default_for(self.question)]):
                return name
        return None

    def refuse(self, names: Iterable[str], what: str) -> None:
        if name := self.first_given(names):
            raise InputError(f"{name} does not go with {what}. Leave it out.")

    @property
    def ordered(self) -> bool:
        """Whether the groups are runs of rows in stored order, which may depend on each other."""
        return self.order == "auto" and self.groups is None

    @property
    def normaliser(self) -> str | None:
        if self.combine not in POOLINGS or not self.normalize:
            return None
        return "sigma" if self.normalize == "sigma" else "rms"


TABLE: dict[str, Option] = {f.name: f.metadata["row"] for f in fields(Options) if f.metadata}

_CONFLICTS: dict[str, Callable[[Options], Any]] = {
    "normalize and nu have no effect with combine={0.combine!r}, which compares p-values. Leave "
    "them out, or use one of 'fuse', 'max', 'mean'.": lambda o: (
        o.combine not in POOLINGS and (o.normalize != "auto" or o.nu is not None)
    ),
    "sampler must be a function of a NumPy Generator and a row count, and goes with "
    "resampling='parametric'.": lambda o: (
        o.sampler is not None
        and (not callable(o.sampler) or o.resampling not in ("auto", "parametric"))
    ),
    "tolerance is one effect size here. Only locate takes one for each column.": lambda o: (
        isinstance(o.tolerance, Mapping) and o.question != "locate"
    ),
    "runs has no effect with order='independent'. Leave one out.": lambda o: (
        o.runs is not None and o.order == "independent"
    ),
    "memory says how far apart rows depend on each other, and groups or order='independent' says "
    "that their order means nothing. Leave one out.": lambda o: (
        o.memory is not None and not o.ordered
    ),
    "early_stop does not go with given or sample_weight, as every row decides what each one "
    "weighs. Leave one out.": lambda o: (
        o.early_stop and (o.given is not None or o.sample_weight is not None)
    ),
    "memory and runs each set the length of the runs. Leave one out.": lambda o: (
        o.memory is not None and o.runs is not None
    ),
    "nu goes with combine='fuse' only, and is a number above 0.5 and below 1e18.": lambda o: (
        o.question in BOUNDED
        and o.nu is not None
        and (o.combine != "fuse" or callable(o.nu) or not 0.5 < o.nu < 1e18)
    ),
    "checkpoint would store sums of the private rows with no noise. Leave it out, or pass "
    "unprotected_checkpoint=True and guard it as you do the data.": lambda o: (
        o.question == "private" and o.checkpoint is not None and not o.unprotected_checkpoint
    ),
}


@functools.cache
def taken_by(question: str) -> dict[str, Option]:
    return {name: option for name, option in TABLE.items() if question in option.questions}


def offered_by(question: str) -> dict[str, Option]:
    """Without those that it takes only to say why they do not go with it."""
    taken = taken_by(question).items()
    return {name: o for name, o in taken if o.only.get(question, ((),))[0] != (None,)}


def _require_narrowed(name: str, value: Any, allowed: tuple[object, ...], reason: str) -> None:
    if not _is_one_of(value, allowed):
        # Anything but a plain value may be data, which no message of a private test holds.
        given = f"{name}={value!r}" if isinstance(value, str | bool) else name
        others = f"Use {name}={' or '.join(map(repr, allowed))}."
        remedy = "Leave it out." if allowed == (None,) else others
        raise InputError(f"{given} does not go with {reason}. {remedy}")


Function = TypeVar("Function", bound=Callable[..., Any])


def takes(question: str) -> Callable[[Function], Function]:
    """Spell out ``**options`` in a function's signature, for ``help`` and for completion."""

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        *named, _ = signature.parameters.values()
        named += [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=o.default_for(question))
            for name, o in offered_by(question).items()
        ]
        function.__signature__ = signature.replace(parameters=named)  # type: ignore[attr-defined]
        return function

    return decorate
