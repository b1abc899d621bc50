"""A result in plain words. The text, the HTML and the plots all take their sentences from here."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dkt.errors import listed
from dkt.inference.effect import Effect
from dkt.report.fields import ResultFields
from dkt.report.findings import Finding


class Wording(NamedTuple):
    """How a test is spoken of. The blanks are for x, for y and for any tolerance."""

    name: str
    found: str
    not_found: str
    unsure: str
    measures_shifts: bool = False
    """Whether its effect size is a squared MMD, which can be likened to a shift."""


_MISFIT = (
    "{0} does not fit the model{2}",
    "No misfit{2} found between {0} and the model",
    "Inconclusive: {0} may or may not fit the model",
)
WORDING = {
    "mmd": Wording(
        "MMD",
        "{0} and {1} differ{2}",
        "No difference{2} found between {0} and {1}",
        "Inconclusive: {0} and {1} may or may not differ{2}",
        True,
    ),
    "hsic": Wording(
        "HSIC",
        "{0} and {1} are dependent{2}",
        "No dependence{2} found between {0} and {1}",
        "Inconclusive: {0} and {1} may or may not be dependent{2}",
    ),
    "ksd": Wording("KSD", *_MISFIT),
    "one-sample mmd": Wording("One-sample MMD", *_MISFIT, True),
}
_LARGEST_FAMILIAR_SHIFT = 1.5
_MOST_LINES = 8


def printable(name: object) -> str:
    """Spell out control characters, which a terminal would obey and XML forbids."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(name))


def joined(numbers: tuple[float, ...]) -> str:
    return " and ".join(f"{number:,.0f}" for number in numbers)


def size(value: float) -> str:
    return f"{value:.3g}" if abs(value) >= 0.01 else f"{value:.2g}"


def headline(test: str, verdict: str, inputs: Iterable[str], tolerance: float | None = None) -> str:
    forms = {"difference": WORDING[test].found, "no difference": WORDING[test].not_found}
    beyond = f" beyond the tolerance of {tolerance:g}" if tolerance else ""
    first, second, *_ = (*map(printable, inputs), "")
    return forms.get(verdict, WORDING[test].unsure).format(first, second, beyond)


def title(result: ResultFields) -> str:
    return headline(result.test, result.verdict, result.inputs, result.tolerance)


def is_at_floor(result: ResultFields) -> bool:
    return (
        not result.tolerance and result.pvalue <= 1 / (result.n_resamples + 1) / result.alpha_share
    )


def _equivalent_shift(effect: Effect, squared: float) -> float | None:
    """The shift in one of some standard normal columns that has this squared MMD, if modest."""
    (kernel,), (scales,) = effect.kernels, effect.scales
    if kernel.family.name != "gaussian" or not math.isclose(
        kernel.bandwidth**2, 2 * scales.n_cells
    ):
        return None
    ceiling = 2 * (1 + 2 / scales.n_cells) ** (-scales.n_cells / 2)
    if not 0 < squared < ceiling:
        return None
    shift = math.sqrt(-(2 * scales.n_cells + 4) * math.log1p(-squared / ceiling))
    return shift if shift <= _LARGEST_FAMILIAR_SHIFT else None


def _likeness(result: ResultFields, squared: float) -> str:
    shift = WORDING[result.test].measures_shifts and _equivalent_shift(result.effect, squared)
    return f", like a shift of {shift:.2g} standard deviations in one column" if shift else ""


def effect_sentence(result: ResultFields) -> str:
    estimate, (low, high) = result.effect_size, result.confidence_interval()
    if math.isnan(estimate):
        return "There are too few groups of rows to estimate an effect size."
    if low > 0 and (result.reject or result.tolerance):
        interval = f"95% interval {size(low)} to {size(high)}"
        return f"Effect size {size(estimate)} ({interval}){_likeness(result, estimate)}."
    if result.effect.cautious is not None and high >= result.effect.largest:
        return "The rows depend on each other for too long to give an effect size."
    bound = f"at most {size(high)}, with 95% confidence"
    if result.effect.cautious is not None:
        return f"Allowing for the order of the rows, the effect size is {bound}."
    if result.reject:
        return f"Over whole rows, the effect size is {bound}."
    return f"The effect size is {bound}{_likeness(result, high).replace(',', ':', 1)}."


def interval_phrase(result: ResultFields) -> str:
    low, high = result.confidence_interval()
    return f"{size(low)} to {size(high)}" if low > 0 else f"at most {size(high)}"


def rows_phrase(result: ResultFields) -> str:
    rows = f"{joined(result.n_used)} rows"
    if result.n_used != result.n_rows:
        rows += f" of {joined(result.n_rows)}"
    if result.n_effective != result.n_used:
        rows += f", worth about {joined(result.n_effective)} independent ones"
    return rows


def share_read(result: ResultFields) -> str:
    return f"{100 * sum(result.n_used) / sum(result.n_rows):.2g}%"


def reading_lines(result: ResultFields) -> list[str]:
    """How much was read, if the test could have stopped early."""
    if not result.stopped_early:
        return ["No early look was certain, so every row was read."] * (result.alpha_share < 1)
    return [
        f"Stopped early, after reading {share_read(result)} of the rows, in chunks drawn at "
        "random. Every figure here rests on those rows, and the others may hold further changes.",
        f"This look had {result.alpha_share:.0%} of alpha, so its p-value was multiplied by "
        f"{1 / result.alpha_share:g}. A full reading may give a far smaller one.",
    ]


def stated_kernel(effect: Effect) -> str:
    return " and ".join(f"{k.family.name}, bandwidth {k.bandwidth:.3g}" for k in effect.kernels)


def remarks(set_aside: Iterable[tuple[str, str]], notes: Iterable[str]) -> list[str]:
    names: dict[str, list[str]] = {}
    for name, reason in set_aside:
        names.setdefault(reason, []).append(name)
    aside = "; ".join(f"{', '.join(own)} ({reason})" for reason, own in names.items())
    return [printable(remark) for remark in (*notes, *[f"Set aside: {aside}."] * bool(aside))]


def finding_lines(findings: Sequence[Finding]) -> list[str]:
    lines = []
    for finding in findings[:_MOST_LINES]:
        echoes = f" Changed along with it: {listed(finding.echoes)}." if finding.echoes else ""
        chance = f"p = {finding.pvalue:.2g}" if finding.pvalue >= 1e-6 else "p < 1e-06"
        lines.append(printable(f"- {finding} ({chance}).{echoes}"))
    if more := len(findings[_MOST_LINES:]):
        lines.append(f"- And {more} more, in findings.")
    return lines


def describe(result: ResultFields) -> str:
    floor = ", the least possible" if is_at_floor(result) else ""
    kernels = f"{len(result.kernels)} kernel{'s' * (len(result.kernels) > 1)}"
    lines = [
        f"{title(result)} (p = {result.pvalue:.3g}{floor}; alpha = {result.alpha:g}).",
        *finding_lines(result.findings),
        *remarks((), result.notes),
        effect_sentence(result),
        f"{WORDING[result.test].name} test on {rows_phrase(result)}; {kernels}; "
        f"seed {result.seed}.",
        *reading_lines(result),
        *remarks(result.set_aside, ()),
    ]
    return "\n".join(lines)
