"""Run the recipes, and write what they print into their pages: python -m docs.recipes [PAGE ...]

A recipe is a page whose Python blocks run in turn, in an empty folder. A text block that directly
follows a Python or shell block is that block's output. They need the `examples` extra.
"""

import contextlib
import io
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

NAMES = [
    *("two-data-sets", "daily-drift", "when-did-it-change", "climate-grid", "chains", "clusters"),
    "early-stop",
]
PAGES = [Path(__file__).resolve().with_name(f"{name}.md") for name in NAMES]
_BLOCK = re.compile(
    r"^(?P<source>```(?P<language>python|sh)\n(?P<code>(?s:.*?))^```\n)"
    r"(?P<output>\n```text\n(?s:.*?)^```\n)?",
    re.MULTILINE,
)


def shell(code):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    options = {"stdout": subprocess.PIPE, "text": True, "env": os.environ | {"PATH": path}}
    return subprocess.run(["sh", "-c", code], check=True, **options).stdout


def run(page):
    """The page's text with fresh outputs, and the variables that it leaves."""
    variables = {"__name__": "__main__"}

    def refreshed(block):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            if block["language"] == "python":
                exec(compile(block["code"], page.name, "exec"), variables)
            elif block["output"]:
                print(shell(block["code"]), end="")
        return block["source"] + f"\n```text\n{printed.getvalue()}```\n" * bool(block["output"])

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return _BLOCK.sub(refreshed, page.read_text()), variables


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        page.write_text(run(page)[0])
