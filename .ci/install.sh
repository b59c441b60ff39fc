#!/usr/bin/env bash
# Installs the tools of the checks under the folder $1, Chromium, and a base image for the demo.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

if [ ! -x "$1/ci/bin/tsc" ]; then
    micromamba create --yes --quiet --override-channels --channel conda-forge \
        --prefix "$1/ci" biome buf docker-compose grpcurl kustomize shellcheck typescript
fi
[ -x "$1/python/bin/pip" ] || python3 -m venv "$1/python"
"$1/python/bin/pip" install --quiet --no-compile connectrpc googleapis-common-protos grpcio \
    grpcio-reflection grpcio-tools kubernetes-validate mypy playwright pymemcache pytest redis ruff \
    types-grpcio types-protobuf

apt-get update -qq
apt-get install -qq --no-install-recommends chromium debootstrap fonts-dejavu-core golang-go \
    golang-github-golang-protobuf-1-5-dev golang-google-grpc-dev golang-google-protobuf-dev \
    libmemcached-tools protoc-gen-go protoc-gen-go-grpc >/dev/null

# Only unpacked, since installing the package would start a server.
(cd "$scratch" && apt-get download -qq prometheus && dpkg-deb --extract prometheus_*.deb prometheus)
cp "$scratch/prometheus/usr/bin/promtool" "$1/ci/bin"

# The host's release, so that the host's binaries run in it.
if ! docker image inspect tao-ci-debian >/dev/null 2>&1; then
    release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    debootstrap --variant=minbase "$release" "$scratch/debian" >/dev/null
    tar -C "$scratch/debian" -c . | docker import - tao-ci-debian
fi
