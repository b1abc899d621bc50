"""``python -m dkt`` is the ``dkt`` command."""

import sys

from dkt.cli import main

if __name__ == "__main__":
    sys.exit(main())
