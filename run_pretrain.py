"""The same as `mindbert pretrain`. See --help."""

import sys

from src.cli import main

if __name__ == "__main__":
    sys.exit(main(["pretrain", *sys.argv[1:]]))
