"""Write the tables in these pages that come from the code: python -m docs.generate"""

import re
from pathlib import Path

from dkt.options import QUESTIONS, TABLE
from dkt.rules import RULES


def table(*rows):
    return "\n".join(
        f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    )


def literal(value):
    return f'`"{value}"`' if isinstance(value, str) else f"`{value}`"


def options():
    rows = []
    for name, option in TABLE.items():
        default = ["required" if option.required else literal(option.default)]
        default += [f"{question}: {literal(own)}" for question, own in option.defaults.items()]
        meaning = option.help[0].upper() + option.help[1:]
        if len(choices := option.values.choices) > 2 or (
            isinstance(option.default, str) and choices
        ):
            meaning += f": {', '.join(map(literal, choices))}"
        takers = [q for q in option.questions if option.only.get(q, [None])[0] != (None,)]
        takers = "all" if len(takers) == len(QUESTIONS) else ", ".join(takers)
        rows.append([f"`{name}`", "; ".join(default), takers, meaning])
    return table(["Option", "Default", "Taken by", "Meaning"], *rows)


def rules():
    """Combinations with the same rule share a row."""
    designs, rows = {}, []
    for (discrepancy, design), rule in RULES.items():
        designs.setdefault((discrepancy, rule), []).append(f"`{design.capitalize()}`")
    for (discrepancy, (resampling, estimators, *taken)), names in designs.items():
        name = discrepancy.upper().replace("ONE-SAMPLE", "One-sample")
        listed = map(", ".join, (names, resampling, estimators))
        rows.append([name, *listed, *("yes" * each for each in taken)])
    return table(
        ["Test", "Design", "`resampling`", "`estimator`", "`groups`", "`early_stop`"], *rows
    )


PAGES = {
    Path(__file__).with_name(f"{page}.md"): make
    for page, make in {"options": options, "designs": rules}.items()
}


def current(page):
    """The page's text, with the table after its mark made anew."""
    mark = "<!-- from docs/generate.py -->\n\n"
    before, after = page.read_text().split(mark)
    return before + mark + PAGES[page]() + re.sub(r"\A(\|.*\n)*", "\n", after)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(current(page))
