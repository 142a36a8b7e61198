"""The same as `mindbert squad`. See --help."""

import sys

from src.cli import main

if __name__ == "__main__":
    sys.exit(main(["squad", *sys.argv[1:]]))
