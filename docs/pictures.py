"""Draw the pictures of results in these pages: python -m docs.pictures

Most come from the recipes, so it needs the `examples` extra, and Chromium.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import dkt
from docs import recipes

FOLDER = Path(__file__).resolve().parent


def left_by(recipe):
    return recipes.run(FOLDER / f"{recipe}.md")[1]


def drift():
    x, y = np.random.default_rng(0).normal(size=(2, 200_000, 3))
    y[120_000:, 0] += 0.5
    return dkt.mmd_test(x, y, rng=0).plot()


def screenshot(result, picture):
    with tempfile.TemporaryDirectory() as folder:
        dkt.write_report(result, page := Path(folder, "report.html"))
        flags = ["headless", "disable-background-networking", f"user-data-dir={folder}"]
        flags += ["hide-scrollbars", "window-size=820,742", f"screenshot={picture}"]
        flags += ["no-sandbox"] * (os.geteuid() == 0)
        browser = shutil.which("chromium") or "chromium-browser"
        command = [browser, *(f"--{flag}" for flag in flags), page.as_uri()]
        subprocess.run(command, check=True, capture_output=True)


if __name__ == "__main__":
    flights = left_by("two-data-sets")
    figures = {
        "drift": drift(),
        "columns": dkt.plot(flights["found"]),
        "scan": left_by("when-did-it-change")["figure"],
        "map": left_by("climate-grid")["figure"],
    }
    for name, figure in figures.items():
        figure.savefig(FOLDER / f"images/result-{name}.png", dpi=100)
    screenshot(flights["result"], FOLDER / "images/result-report.png")
