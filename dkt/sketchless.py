"""The refusal of a sketch by the calls that need rows."""

from typing import Any

from dkt.errors import InputError
from dkt.run.streams.digests import Digest
from dkt.streams import digest_or_rows


def require_rows(**inputs: Any) -> None:
    for name, data in inputs.items():
        if isinstance(digest_or_rows(data), Digest):
            raise InputError(
                f"{name} is a sketch, which holds no rows and stands for them only in mmd_test. "
                "Give the rows themselves."
            )
