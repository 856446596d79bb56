"""The `dlmark` process."""

import gc
import sys

from dlmark.cli import main


def run() -> int:
    status = main()
    gc.freeze()  # collecting garbage on the way out would take a fifth of a short run
    return status


if __name__ == "__main__":
    sys.exit(run())
