"""A result in plain words."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dkt.report.result import Result

_HEADLINES = {
    "mmd": ("{0} and {1} differ", "No difference found between {0} and {1}"),
    "hsic": ("{0} and {1} are dependent", "No dependence found between {0} and {1}"),
    "ksd": ("{0} does not fit the model", "No misfit found between {0} and the model"),
}


def _joined(numbers: tuple[float, ...]) -> str:
    return " and ".join(f"{number:,.0f}" for number in numbers)


def describe(result: "Result") -> str:
    found, not_found = _HEADLINES.get(result.test, _HEADLINES["ksd"])
    headline = (found if result.reject else not_found).format(*result.inputs)
    if result.verdict == "inconclusive":
        headline = "Inconclusive"
    at_floor = result.pvalue <= 1 / (result.n_resamples + 1)
    floor = f", the floor for {result.n_resamples:,} resamples" if at_floor else ""
    rows = f"{_joined(result.n_used)} rows"
    if result.n_used != result.n_rows:
        rows += f" of {_joined(result.n_rows)}"
    if result.n_effective != result.n_used:
        rows += f", worth about {_joined(result.n_effective)} independent ones"
    lines = [
        f"{headline} (p = {result.pvalue:.3g}{floor}; alpha = {result.alpha:g}).",
        f"{result.test.upper()} test on {rows}; {len(result.kernels)} kernels; seed {result.seed}.",
        *(f"Set aside: {name} ({reason})." for name, reason in result.set_aside),
        *result.notes,
    ]
    return "\n".join(lines)
