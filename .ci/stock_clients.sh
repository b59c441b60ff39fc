#!/usr/bin/env bash
# Builds the Go example from Debian's packages, and tries other people's clients on real servers.
set -euo pipefail
source .ci/cluster.sh
tests=tests/stock_clients

example=$scratch/go/src/example
mkdir -p "$example"
cp docs/go/main.go "$example"
protoc() { python3 -m grpc_tools.protoc -I proto proto/tao/v1/*.proto "$@"; }
protoc --go_out="$example" --go-grpc_out="$example" --python_out="$scratch" --grpc_python_out="$scratch"
export GO111MODULE=off GOPATH=$scratch/go:/usr/share/gocode GOCACHE=$PWD/target/go CGO_ENABLED=0
diff <(gofmt docs/go/main.go) docs/go/main.go
go vet example
go build -o "$scratch/example" example

ruff check --no-cache --select E,F,I,B,UP --line-length 100 $tests
ruff format --no-cache --check --line-length 100 $tests
TAO_BIN=$bin TAO_GO_EXAMPLE=$scratch/example PYTHONPATH=docs:$scratch \
    python3 -B -m pytest -q -p no:cacheprovider $tests
