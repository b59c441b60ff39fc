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

start leader "$bin/tao-leader" --db "sqlite://$scratch/graph.db" --schema "$tutorial/schema.toml"
leader=$address
start first "$bin/tao-follower" --leader "$leader"
export TAO_FOLLOWERS=$address TAO_PID=${pids[-1]}
start second "$bin/tao-follower" --leader "$leader"
TAO_FOLLOWERS+=,$address
python3 -m grpc_tools.protoc -I proto proto/tao/v1/tao.proto --python_out="$scratch" --grpc_python_out="$scratch"
PYTHONPATH=docs:$scratch python3 -B -m pytest -q -p no:cacheprovider tests/grpcio
TAO_BIN=$(realpath "$bin") target/tutorial/bin/python -B -m pytest -q -p no:cacheprovider "$tutorial"

ruff check --no-cache --select E,F,I,B,UP,ANN --line-length 100 "$tutorial/app.py" docs/connect.py
ruff check --no-cache --select E,F,I,B,UP --line-length 100 "$tutorial/test_app.py" tests/grpcio
ruff format --no-cache --check --line-length 100 "$tutorial"/*.py docs/connect.py tests/grpcio
MYPYPATH=clients/python mypy --config-file clients/python/pyproject.toml --cache-dir "$scratch/mypy" \
    "$tutorial/app.py" docs/connect.py
echo "the tutorial holds"
