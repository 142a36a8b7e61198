# Sourced by the set-up scripts. Makes .venv, goes to the project's root and defines `install`.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

is_supported() { "$1" -c 'import sys; sys.exit(not (3, 10) <= sys.version_info[:2] <= (3, 12))' 2>/dev/null; }

if ! is_supported .venv/bin/python || ! .venv/bin/python -m pip --version >/dev/null 2>&1; then
  found=
  for candidate in "${PYTHON:-python3}" $([ -n "${PYTHON:-}" ] || echo python3.12 python3.11 python3.10 python); do
    if is_supported "$candidate"; then found=$candidate; break; fi
  done
  if [ -z "$found" ]; then
    echo "error: mindbert needs Python 3.10, 3.11 or 3.12, but ${PYTHON:-python3} is" \
      "$("${PYTHON:-python3}" --version 2>&1 || true). Install one, and name it: PYTHON=python3.11 bash $0" >&2
    exit 2
  fi
  "$found" -m venv --clear .venv
fi
export PATH="$PWD/.venv/bin:$PATH"

install() {
  echo "Installing into .venv ..." >&2
  python -m pip install --quiet --disable-pip-version-check --editable "$1"
}
