#!/usr/bin/env bash
# Lint, types, import directions and tests. Arguments go to pytest.
source "$(dirname "$0")/environment.sh"
install ".[dev]"

ruff check .
ruff format --check .
mypy
lint-imports
# The kernels get two threads, so that their split is tested; idle ones must not spin on the other worker's core.
NUMBA_NUM_THREADS=${NUMBA_NUM_THREADS:-2} OMP_WAIT_POLICY=passive pytest --numprocesses 2 --dist loadfile "$@"
