#!/usr/bin/env bash
# Drives the binaries with stock clients: the lines that `tao dev` prints, then the conformance check.
set -euo pipefail
source .ci/cluster.sh
conformance=../shared/conformance

start sample "$bin/tao" dev --data-dir "$scratch/data"
grep '^  grpcurl' "$scratch/sample.log" | bash -e >"$scratch/pasted"
grep -q '"stringValue": "otter"' "$scratch/pasted"
grep -q '"count": "4"' "$scratch/pasted"
grep -q 'rpc AssocRange' "$scratch/pasted"
stop_all

start dev "$bin/tao" dev --data-dir "$scratch/data" --schema $conformance/schema.toml
python3 -B $conformance/check.py "$address"

start leader "$bin/tao-leader" --db "$TAO_TEST_MYSQL_URL/conformance" --schema $conformance/schema.toml
leader=$address
start first "$bin/tao-follower" --leader "$leader"
first=$address
start second "$bin/tao-follower" --leader "$leader" --memory 16KiB
python3 -B $conformance/check.py "$first" "$address"
