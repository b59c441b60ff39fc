# shellcheck shell=bash
# Starts and stops servers for the checks in this folder. To be sourced.

export bin=${CARGO_TARGET_DIR:-target}/debug
# A busy machine is not a failure.
export TAO_PEER_TIMEOUT=1m TAO_MAX_WAIT=1m
scratch=$(mktemp -d)
pids=()
trap 'stop_all; rm -rf "$scratch"' EXIT

# start NAME COMMAND...: runs a server on a free port, and sets $address once it is ready.
start() {
    local log=$scratch/$1.log
    shift
    : >"$log"
    "$@" --listen 127.0.0.1:0 >>"$log" 2>&1 &
    pids+=($!)
    for _ in $(seq 600); do
        address=$(sed -n 's/.*listening on \([0-9.:]*\).*/\1/p' "$log")
        if [ -n "$address" ] &&
            grpcurl -plaintext "$address" grpc.health.v1.Health/Check 2>/dev/null | grep -q '"SERVING"'; then
            return
        fi
        sleep 0.1
    done
    cat "$log" >&2
    return 1
}

stop_all() {
    for pid in "${pids[@]}"; do
        kill -9 "$pid" 2>/dev/null || true
        wait "$pid" 2>/dev/null || true
    done
    pids=()
}
