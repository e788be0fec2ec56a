#!/bin/sh
# Sets up .venv, then runs the linters, the type checker and the tests. Arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."
[ -d .venv ] || python3 -m venv .venv
. .venv/bin/activate
pip install --quiet --editable '.[dev]'
ruff check .
ruff format --check .
mypy
lint-imports
OMP_NUM_THREADS=1 pytest --numprocesses auto --maxprocesses 4 --dist worksteal "$@"
