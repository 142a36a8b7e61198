"""How well the plain kernels' fixed shapes fit real data. It trains nothing.

python scripts/benchmark_packing.py DATA_FOLDER [CASE ...]
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from scripts.cases import USUAL, parser, print_row
from src.cli import parse
from src.tasks.start import start

UPDATES = 500


def main():
    options = parser(__doc__, USUAL).parse_args()
    print_row("Case", "Real positions", "Shapes", header=True)
    for name in options.cases or USUAL:
        updates = start(parse(USUAL[name].arguments(options.data))).updates(fixed_shapes=True)
        sizes = [(tokens, len(batch.ids)) for (batch,), tokens in map(updates.get, range(UPDATES))]
        real, positions = zip(*sizes)
        print_row(name, f"{sum(real) / sum(positions):.1%}", len(set(positions)))


if __name__ == "__main__":
    main()
