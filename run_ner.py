"""The same as `mindbert ner`. See --help."""

import sys

from src.cli import main

if __name__ == "__main__":
    sys.exit(main(["ner", *sys.argv[1:]]))
