"""The recipes run on their real data, and print what their pages show.

They run only under ``pytest -m notebooks``.
"""

import re
from pathlib import Path

import pandas as pd
import pytest

import dkt
from benchmarks.real_data import flights_table
from docs import recipes
from tests.cluster_tools import ROOT, only_if_asked


def words(text):
    """Without the numbers, whose last digits may depend on the processor."""
    return re.sub(r"-?\d[\d,.]*(e[-+]\d+)?", "0", text).split()


@pytest.mark.notebooks
@pytest.mark.parametrize("page", recipes.PAGES, ids=lambda page: page.stem)
def test_a_recipe_prints_what_its_page_shows(request, page):
    only_if_asked(request, "notebooks")
    fresh, _ = recipes.run(page)
    assert words(fresh) == words(page.read_text()), "Run python -m docs.recipes"


@pytest.mark.notebooks
def test_the_daily_job_passes_a_day_twice_and_reports_a_bad_one(request, tmp_path, monkeypatch):
    only_if_asked(request, "notebooks")
    page = (ROOT / "docs/daily-drift.md").read_text()
    setup, job = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    flights = flights_table()
    flights["date"] = pd.to_datetime(flights[["year", "month", "day"]])
    flights = flights[flights.date <= "2013-04-16"].drop(columns=["year", "month", "day"])
    flights.loc[flights.date == "2013-04-16", "distance"] *= 2
    for day, rows in flights.groupby("date"):
        folder = Path("history" if day < pd.Timestamp("2013-04-15") else "days")
        folder.mkdir(exist_ok=True)
        rows.to_parquet(folder / f"{day:%F}.parquet", index=False)
    Path("drift.sh").write_text(job)

    recipes.shell(setup.replace("--last", "--seed 0 --last"))
    days = "2013-04-15 2013-04-15 2013-04-16"
    printed = recipes.shell(f"for day in {days}; do sh drift.sh $day; echo $?; done")
    assert re.fullmatch(r"0\n0\n2013-04-16 is unusual.*\n- distance .*\n1\n", printed, re.DOTALL)
    assert str(dkt.load("reference.zarr").periods[-1]).startswith("2013-04-15")
