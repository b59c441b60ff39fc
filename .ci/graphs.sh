#!/usr/bin/env bash
# Imports two real graphs into MySQL as they are, and checks known answers warm and after a restart.
set -euo pipefail
source .ci/cluster.sh
data=../shared/data

cat >"$scratch/schema.toml" <<'END'
assocs.messaged.inverse = "messaged_by"
assocs.friend.inverse = "friend"
END

start_cluster() {
    start leader "$bin/tao-leader" --db "$TAO_TEST_MYSQL_URL/graphs"
    start follower "$bin/tao-follower" --leader "$address"
}

tao() {
    "$bin/tao" --addr "$address" "$@"
}

query() {
    grpcurl -plaintext -d "{\"steps\": [{\"name\": \"it\", $1}]}" "$address" tao.v1.QueryService/Query
}

expect() {
    echo "$1: $3"
    [ "$2" = "$3" ] || { echo "expected $2" >&2 && exit 1; }
}

# total ATYPE: the sum of the counts of all lists of the type.
total() {
    query "\"ids\": [$(seq -s, 0 4100)], \"count\": {\"atype\": \"$1\"}" |
        awk -F'"' '/^ *"[0-9]+": / { sum += $4 } END { print sum }'
}

list() {
    tao assoc range "$1" "$2" --all | tail -n +2
}

sizes() {
    echo "$(tao assoc count "$1" "$2") $(list "$1" "$2" | wc -l)"
}

check() {
    expect "distinct messages" 20296 "$(total messaged)"
    expect "their inverses" 20296 "$(total messaged_by)"
    expect "sent by 9" "237 237" "$(sizes 9 messaged)"
    expect "received by 32" "137 137" "$(sizes 32 messaged_by)"
    expect "later rows replace earlier ones" \
        "$(awk '{ last[$1 " " $2] = $3 } END { for (pair in last) print pair, last[pair] }' "$data/CollegeMsg.txt" | sort | cksum)" \
        "$(tao export --atype messaged | awk -F'[:,]' '{ print $2, $6, $8 }' | sort | cksum)"
    expect "friend entries" 176468 "$(total friend)"
    expect "friends of 107" "1045 1045" "$(sizes 107 friend)"
    expect "friends of 0" "347 347" "$(sizes 0 friend)"
    expect "common to 107 and 1684" 14 \
        "$(query '"ids": [107], "range": {"atype": "friend"}, "intersect": [{"id1": 1684, "atype": "friend"}]' | grep -c '"id2"')"
}

start_cluster
tao schema apply "$scratch/schema.toml"
tao import assocs --atype messaged "$data/CollegeMsg.txt"
tao import assocs --atype friend "$data/facebook_combined.txt"
check
echo "warm:"
check
stop_all
start_cluster
echo "after a restart:"
check
