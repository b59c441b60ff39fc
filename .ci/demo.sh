#!/usr/bin/env bash
# Checks the demo without a registry, on local stand-ins for the Debian, MySQL and Rust images.
set -euo pipefail
target=${CARGO_TARGET_DIR:-target}
export DEBIAN_IMAGE=tao-ci-debian MYSQL_IMAGE=tao-ci-mysql RUST_IMAGE=tao-ci-rust TAO_IMAGE=tao-ci
export DOCKER_BUILDKIT=0
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# It has what mysql.sh uses of the official one: mysqld, bash, the user and its folder.
mkdir "$scratch/mysql" "$scratch/rust"
cp -a "$target/tools/mysqld" "$scratch/mysql/mysqld"
cat >"$scratch/mysql/Dockerfile" <<END
FROM $DEBIAN_IMAGE
COPY mysqld /opt/mysql
ENV PATH=/opt/mysql/bin:/usr/sbin:/usr/bin
RUN useradd --system mysql && install -d -o mysql /var/lib/mysql
END
docker build --quiet --tag $MYSQL_IMAGE "$scratch/mysql"

# Its cargo compiles nothing: it hands over the binaries that were built on the host.
for binary in tao tao-leader tao-follower tao-wan; do
    strip -o "$scratch/rust/$binary" "$target/debug/$binary"
done
printf '#!/bin/sh\nmkdir -p target/release && cp /opt/tao/tao* target/release\n' >"$scratch/rust/cargo"
chmod +x "$scratch/rust/cargo"
printf 'FROM %s\nCOPY . /opt/tao\nENV PATH=/opt/tao:/usr/bin\n' $DEBIAN_IMAGE >"$scratch/rust/Dockerfile"
echo 'RUN mkdir -p /etc/ssl/certs && touch /etc/ssl/certs/ca-certificates.crt' >>"$scratch/rust/Dockerfile"
docker build --quiet --tag $RUST_IMAGE "$scratch/rust"

cargo xtask demo --check
