"""``python -m segtransfer``."""

import sys

from segtransfer.cli import main

if __name__ == "__main__":
    sys.exit(main())
