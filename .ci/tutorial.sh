#!/usr/bin/env bash
# Follows the tutorial: runs its commands, and holds its code and its output against the real ones.
set -euo pipefail
source .ci/cluster.sh
tutorial=docs/tutorial

blocks() {
    awk -v fence="\`\`\`$1" '/^```/ { inside = ($0 == fence); next } inside' "$tutorial/README.md"
}

start dev "$bin/tao" dev --schema "$tutorial/schema.toml" --data-dir "$scratch/data" --admin 127.0.0.1:0
blocks sh >"$scratch/commands.sh"
PATH=$(realpath "$bin"):$PATH TAO_ADDR=$address bash -euo pipefail "$scratch/commands.sh" >"$scratch/output"
diff <(echo 2 && blocks text) <(grep -v '^imported' "$scratch/output")

if blocks python | grep --invert-match --line-regexp --fixed-strings --file "$tutorial/app.py"; then
    echo "those lines of the tutorial are not in app.py" >&2
    exit 1
fi

TAO_BIN=$(realpath "$bin") target/tutorial/bin/python -B -m pytest -q -p no:cacheprovider "$tutorial"

ruff check --no-cache --select E,F,I,B,UP,ANN --line-length 100 "$tutorial/app.py" docs/connect.py
ruff check --no-cache --select E,F,I,B,UP --line-length 100 "$tutorial/test_app.py"
ruff format --no-cache --check --line-length 100 "$tutorial"/*.py docs/connect.py
MYPYPATH=clients/python mypy --config-file clients/python/pyproject.toml --cache-dir "$scratch/mypy" \
    "$tutorial/app.py" docs/connect.py
echo "the tutorial holds"
