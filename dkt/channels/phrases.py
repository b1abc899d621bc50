"""Figures as a sentence gives them."""

from typing import Any

import numpy as np


def number(value: float, digits: int = 3) -> str:
    """To so many significant digits, but with all of those before the point.

    >>> number(1234.56), number(0.012345), number(-2.0)
    ('1,235', '0.0123', '-2')
    """
    if isinstance(value, int):
        return f"{value:,}"
    if 10 ** (digits - 1) <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value + 0.0:,.{digits}g}"


def apart(before: float, after: float, fewest: int = 3) -> tuple[str, str]:
    """Two figures, with the digits that it takes to show their difference.

    >>> apart(288.152, 288.171)
    ('288.152', '288.171')
    """
    size, gap = max(abs(before), abs(after)), abs(after - before)
    digits = min(max(int(np.log10(size / gap)) + 2, fewest), 15) if gap > 0 else fewest
    return number(before, digits), number(after, digits)


def percents(before: float, after: float) -> tuple[str, str]:
    """
    >>> percents(0.0204, 0.97)
    ('2%', '97%')
    >>> percents(0.9967, 0.0)
    ('99.67%', '0%')
    """
    shares = 100.0 * before, 100.0 * after
    one, other = (
        apart(share, 100.0, 2)[0] if text == "100" and share < 100 - 1e-6 else text
        for share, text in zip(shares, apart(*shares, 2), strict=True)
    )
    return f"{one}%", f"{other}%"


def in_share(before: float, after: float, rows: str = "rows", bound: str = "") -> str:
    was, now = percents(before, after)
    return f"in {now} of {rows}, against {bound}{was} before"


def spelt(value: Any) -> str:
    """A level in quotes, or a number in full.

    >>> spelt(9999999999999.0), spelt(float(np.float32(0.1))), spelt(0.1 + 0.2)
    ('9999999999999', '0.1', '0.3')
    """
    if isinstance(value, str):
        return repr(value if len(value) <= 60 else value[:57] + "...")
    if not isinstance(value, float):
        return str(value)
    if value.is_integer():
        return f"{value + 0.0:.0f}" if abs(value) < 2**53 else f"{value:.12g}"
    single = np.float32(value)
    return str(single) if float(single) == value else f"{value:.12g}"


def and_joined(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
