#!/usr/bin/env bash
# Lints the Python client, installs its wheel outside the checkout, and tests that on real servers.
set -euo pipefail
source .ci/cluster.sh
client=clients/python

buf build proto --as-file-descriptor-set --exclude-source-info --output "$scratch/api.binpb"
diff <(buf build "$scratch/api.binpb" --output -#format=json) \
    <(buf build $client/tao_client/api.binpb --output -#format=json) >/dev/null ||
    { echo "rebuild $client/tao_client/api.binpb, as CONTRIBUTING.md says" >&2 && exit 1; }

ruff check --no-cache $client
ruff format --no-cache --check $client
(cd $client && mypy --cache-dir "$scratch/mypy" tao_client benchmark.py)

pip wheel --quiet --no-deps --wheel-dir "$scratch" ./$client
python3 -m venv "$scratch/venv"
"$scratch/venv/bin/pip" install --quiet --no-compile "$scratch"/*.whl pytest
cp -r $client/tests "$scratch"
TAO_BIN=$(realpath "$bin")
export TAO_BIN
cd "$scratch"
venv/bin/pytest -q tests
