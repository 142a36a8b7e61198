"""Compares a few updates on your Ascend or GPU with the same ones on the CPU. It downloads nothing.

    python scripts/check_device.py --device_target Ascend [--device_num 8]

Dropout is off, because an accelerator draws its own. The exit status is 0 if all losses agree.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from scripts.cases import logged

TOLERANCES = {"fp32": 2e-3, "fp16": 2e-2}  # some accelerators' float32 products keep only 11 bits
FLAGS = {"bert_network": "tiny", "vocab_file_path": ROOT / "src/data/samples/vocab_en.txt", "dropout": 0}
FLAGS |= {"train_steps": 10, "seq_length": 64}


def losses(**flags):
    with tempfile.TemporaryDirectory() as folder:
        words = [f"--{name}={value}" for name, value in (FLAGS | flags | {"output_dir": folder}).items()]
        done = subprocess.run([sys.executable, ROOT / "run_pretrain.py", *words], capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        return [line["loss"] for line in logged(folder)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device_target", required=True, choices=["Ascend", "GPU", "CPU"])
    parser.add_argument("--device_num", type=int, default=1)
    device = vars(parser.parse_args())
    wanted = losses(device_target="CPU", precision="fp32", train_batch_size=8 * device["device_num"])
    passed = []
    for precision, tolerance in TOLERANCES.items():
        got = losses(**device, kernels="mindspore", precision=precision, train_batch_size=8)
        gap = max(abs(a - b) for a, b in zip(got, wanted, strict=True))
        passed.append(gap <= tolerance)
        print(
            f"{precision}: losses differ by {gap:.1e} at most (limit {tolerance}): {'ok' if passed[-1] else 'FAILED'}"
        )
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
