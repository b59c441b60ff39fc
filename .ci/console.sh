#!/usr/bin/env bash
# Lints and type-checks the console, and tries it in Chromium.
set -euo pipefail
console=crates/tao-server/console

(cd $console && biome ci --error-on-warnings --colors=off ./*.js ./*.css ./*.json && tsc)
ruff check --no-cache --select E,F,I,B,UP --line-length 100 tests/console
ruff format --no-cache --check --line-length 100 tests/console
TAO_BIN=${CARGO_TARGET_DIR:-target}/debug python3 -B -m pytest -q -p no:cacheprovider tests/console
