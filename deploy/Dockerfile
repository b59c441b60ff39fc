# One image with every binary. Build it from the top of the repository.
ARG RUST_IMAGE=rust:1-bookworm
ARG DEBIAN_IMAGE=debian:bookworm-slim

FROM ${RUST_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --workspace --exclude tao-sim \
    --bin tao --bin tao-leader --bin tao-follower --bin tao-wan

FROM ${DEBIAN_IMAGE}
COPY --from=build /src/target/release/tao /src/target/release/tao-leader \
     /src/target/release/tao-follower /src/target/release/tao-wan /usr/local/bin/
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY crates/tao-cli/src/sample.toml /usr/share/tao/sample.toml
USER nobody
