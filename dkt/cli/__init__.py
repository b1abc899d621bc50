"""The ``dkt`` command. It imports NumPy and Dask only once the arguments have been parsed."""

import os
import signal
import sys
import traceback
from collections.abc import Sequence

from dkt.cli.parser import parse
from dkt.errors import InputError

FAILED = 2
INTERRUPTED = 128 + signal.SIGINT


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code.

    Python exits with 1 after an uncaught error, which here means "difference". So every error is
    caught, and so is an exit called by a user's function.
    """
    given = parse(arguments)
    try:
        code = given.pop("run")(given)
        sys.stdout.flush()
        return code
    except KeyboardInterrupt:
        print("dkt: interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        # Python flushes stdout once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError) as error:
        print(f"dkt: error: {error}", file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    return FAILED
