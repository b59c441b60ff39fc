#!/usr/bin/env bash
# Installs what comes from Debian: Chromium, promtool into the folder $1, and a base image for the demo.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

apt-get update -qq
apt-get install -qq --no-install-recommends chromium debootstrap fonts-dejavu-core >/dev/null

# Only unpacked, since installing the package would start a server.
(cd "$scratch" && apt-get download -qq prometheus && dpkg-deb --extract prometheus_*.deb prometheus)
cp "$scratch/prometheus/usr/bin/promtool" "$1"

# The host's release, so that the host's binaries run in it.
if ! docker image inspect tao-ci-debian >/dev/null 2>&1; then
    release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    debootstrap --variant=minbase "$release" "$scratch/debian" >/dev/null
    tar -C "$scratch/debian" -c . | docker import - tao-ci-debian
fi
