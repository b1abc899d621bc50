"""The one table of what goes together. Validation, the docs and the tests all read it."""

from typing import NamedTuple

from dkt.errors import InputError


class Rule(NamedTuple):
    resampling: tuple[str, ...]
    estimators: tuple[str, ...]
    groups: bool = False
    """Whether the user's labels can be the groups."""
    early_stop: bool = False


_WILD = ("wild",)
_PERMUTED = ("wild", "permutation")
_SIMULATED = ("wild", "parametric")
_UNBIASED = ("u", "paired_u")
_ALL = ("u", "v", "paired_u", "paired_v")
_INCOMPLETE = ("block", "cross", "diagonal", "linear", "random")

RULES: dict[tuple[str, str], Rule] = {
    ("mmd", "hybrid"): Rule(_PERMUTED, (), groups=True, early_stop=True),
    ("mmd", "nystrom"): Rule(_PERMUTED, (), groups=True, early_stop=True),
    ("mmd", "fourier"): Rule(_PERMUTED, ("u", "v"), groups=True, early_stop=True),
    ("mmd", "complete"): Rule(_PERMUTED, _ALL, groups=True),
    ("mmd", "thinned"): Rule(_WILD, ()),
    **{("mmd", design): Rule(_WILD, _UNBIASED) for design in _INCOMPLETE},
    ("hsic", "hybrid"): Rule(_WILD, (), groups=True, early_stop=True),
    ("hsic", "nystrom"): Rule(_PERMUTED, (), groups=True, early_stop=True),
    ("hsic", "fourier"): Rule(_PERMUTED, _UNBIASED, groups=True, early_stop=True),
    ("hsic", "complete"): Rule(_PERMUTED, _ALL),
    **{("hsic", design): Rule(_WILD, _UNBIASED) for design in _INCOMPLETE},
    ("ksd", "hybrid"): Rule(_WILD, (), groups=True, early_stop=True),
    **{
        key: rule
        for name in ("ksd", "one-sample mmd")
        for key, rule in {
            (name, "nystrom"): Rule(_SIMULATED, (), groups=True, early_stop=True),
            (name, "complete"): Rule(_SIMULATED, ("u", "v"), groups=True),
            **{(name, design): Rule(_SIMULATED, ("u",)) for design in _INCOMPLETE},
        }.items()
    },
}

_REASONS = {
    "hybrid": "a mean embedding does not give the means of single columns' features",
    "guards": "the guards on its features of single columns are made for signs",
    "fourier": "the core of a model is not a function of x - y alone, so it has no spectrum",
    "thinned": "a coreset keeps a sample's mean embedding, which is all that only a two-sample "
    "test needs",
    "permutation": "permuting needs rows that are exchangeable under the null, and every pair of "
    "them",
    "parametric": "the parametric bootstrap needs a model to draw from",
    "estimate": "landmarks only bound the discrepancy from below, and coresets bias it",
    "estimator": "a V-statistic needs every pair of rows, and a paired one two samples' rows",
    "groups": "its pairs, or its runs, are fixed by the position of the rows",
    "early_stop": "it compares rows with each other, so a chunk has no sums of its own",
}


def _designs(discrepancy: str, wanted: str, value: object = None) -> str:
    """The designs under which a field of the rule holds ``value``, or anything."""
    found = [
        design.capitalize()
        for (name, design), rule in RULES.items()
        if name == discrepancy
        and (getattr(rule, wanted) if value is None else value in getattr(rule, wanted))
    ]
    return f"Designs that take it: {', '.join(found)}." if found else ""


def rule_for(discrepancy: str, design: str) -> Rule:
    if (discrepancy, design) not in RULES:
        raise InputError(
            f"The {design.capitalize()} design does not go with {discrepancy.upper()}: "
            f"{_REASONS[design]}. {_designs(discrepancy, 'resampling')}"
        )
    return RULES[discrepancy, design]


def _refuse(what: str, discrepancy: str, design: str, reason: str, remedy: str) -> InputError:
    return InputError(
        f"{what} does not go with {discrepancy.upper()} under the {design.capitalize()} design: "
        f"{_REASONS[reason]}. {remedy}".strip()
    )


def check_test(discrepancy: str, design: str, resampling: str, groups: bool) -> None:
    rule = rule_for(discrepancy, design)
    if resampling not in rule.resampling:
        remedy = f"Use resampling='wild'. {_designs(discrepancy, 'resampling', resampling)}"
        reason = "guards" if design == "hybrid" else resampling
        raise _refuse(f"resampling={resampling!r}", discrepancy, design, reason, remedy)
    if groups and not rule.groups:
        raise _refuse("groups", discrepancy, design, "groups", _designs(discrepancy, "groups"))


def check_early_stop(discrepancy: str, design: str, resampling: str) -> None:
    """``resampling`` is the one that was asked for."""
    if not rule_for(discrepancy, design).early_stop:
        remedy = _designs(discrepancy, "early_stop")
        raise _refuse("early_stop", discrepancy, design, "early_stop", remedy)
    if resampling not in ("auto", "wild"):
        raise InputError(
            f"early_stop does not go with resampling={resampling!r}, as only signs can resample "
            "whole chunks. Use resampling='wild'."
        )


def check_estimate(discrepancy: str, design: str, estimator: str) -> None:
    rule = rule_for(discrepancy, design)
    if not rule.estimators:
        remedy = _designs(discrepancy, "estimators")
        raise _refuse("An estimate", discrepancy, design, "estimate", remedy)
    if estimator not in rule.estimators:
        remedy = f"Use estimator='u'. {_designs(discrepancy, 'estimators', estimator)}"
        raise _refuse(f"estimator={estimator!r}", discrepancy, design, "estimator", remedy)


BOUNDED_RULES: dict[tuple[str, str], str] = {
    ("mmd", "complete"): "permutation",
    ("mmd", "fourier"): "permutation",
    ("hsic", "complete"): "permutation",
    ("hsic", "fourier"): "wild",
}
"""The designs of the private and the robust tests, each with its resampling."""


def check_bounded(discrepancy: str, design: str) -> str:
    """The resampling of a private or robust test."""
    if (discrepancy, design) not in BOUNDED_RULES:
        designs = " or ".join(d.capitalize() for name, d in BOUNDED_RULES if name == discrepancy)
        raise InputError(
            f"The {design.capitalize()} design does not go with a private or robust test, which "
            f"needs a V-statistic on features that owe nothing to the rows. Use {designs}."
        )
    return BOUNDED_RULES[discrepancy, design]
