"""Tell a table from other inputs, without importing a reader."""

import os
import re
import sys
import zipfile
from typing import Any

_PARQUET = re.compile(r"\.(parquet|parq|pq)$", re.IGNORECASE)
_CSV = re.compile(r"\.(csv|tsv|tab|txt)(\.(gz|bz2|xz|zip))?$", re.IGNORECASE)
_ZARR_METADATA = {"zarr.json", ".zarray", ".zgroup"}


def file_format(path: str) -> str | None:
    """``"parquet"`` or ``"csv"``, if the name says so."""
    name = (path.partition("?")[0] if path.startswith("http") else path).rstrip("/")
    return "parquet" if _PARQUET.search(name) else "csv" if _CSV.search(name) else None


def is_hidden(relative_path: str) -> bool:
    """Whether this is a writer's own file, such as ``_SUCCESS`` or ``.part.crc``."""
    return any(step.startswith((".", "_")) and "=" not in step for step in relative_path.split("/"))


def is_frame(obj: Any) -> bool:
    """Whether this is a pandas or Dask DataFrame or Series."""
    # An object of a library that nobody has imported cannot exist.
    modules = filter(None, map(sys.modules.get, ("pandas", "dask.dataframe")))
    return any(isinstance(obj, module.DataFrame | module.Series) for module in modules)


def is_table(obj: Any) -> bool:
    """Whether this is a DataFrame or Series, or names Parquet or CSV files."""
    if isinstance(obj, list | tuple):
        return bool(obj) and all(isinstance(o, str | os.PathLike) and is_table(o) for o in obj)
    if not isinstance(obj, str | os.PathLike):
        return is_frame(obj)
    return file_format(os.fspath(obj)) is not None
