"""The same as `mindbert classifier`. See --help."""

import sys

from src.cli import main

if __name__ == "__main__":
    sys.exit(main(["classifier", *sys.argv[1:]]))
