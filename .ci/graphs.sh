#!/usr/bin/env bash
# Writes two real graphs into MySQL with grpcurl, and checks known answers warm and after a restart.
set -euo pipefail
source .ci/cluster.sh
data=../shared/data

cat >"$scratch/schema.toml" <<'END'
assocs.messaged.inverse = "messaged_by"
assocs.friend.inverse = "friend"
END

start_cluster() {
    start leader "$bin/tao-leader" --db "$TAO_TEST_MYSQL_URL/graphs" --schema "$scratch/schema.toml"
    start follower "$bin/tao-follower" --leader "$address"
}

call() {
    grpcurl -plaintext -emit-defaults -d "${2:-@}" "$address" "tao.v1.TaoService/$1"
}

# pipeline FORMAT: one operation for each line of input, whose columns fill in the format.
pipeline() {
    awk -v format="$1" '
        { printf "%s{" format "}", (NR % 500 == 1 ? "{\"operations\":[" : ","), $1, $2, $3 }
        NR % 500 == 0 { print "]}" }
        END { if (NR % 500) print "]}" }' | call Pipeline
}

load() {
    pipeline "\"assoc_add\":{\"atype\":\"$1\",\"id1\":%s,\"id2\":%s,\"time\":%d}" <"$data/$2" >"$scratch/outcomes"
    expect "writes of $2" "$(wc -l <"$data/$2")" "$(grep -c '"token"' "$scratch/outcomes")"
}

expect() {
    echo "$1: $3"
    [ "$2" = "$3" ] || { echo "expected $2" >&2 && exit 1; }
}

values() {
    sed -n "s/.*\"$1\": \"\([0-9]*\)\".*/\1/p"
}

# total ATYPE LAST [FIRST]: the sum of the counts of the lists from id FIRST, or 0, to LAST.
total() {
    seq "${3:-0}" "$2" | pipeline "\"assoc_count\":{\"atype\":\"$1\",\"id1\":%s}" | values count |
        awk '{ sum += $1 } END { print sum }'
}

list() {
    call AssocRange "{\"atype\": \"$1\", \"id1\": $2, \"limit\": 6000}" | values "${3:-id2}"
}

check() {
    expect "distinct messages" 20296 "$(total messaged 2000)"
    expect "their inverses" 20296 "$(total messaged_by 2000)"
    expect "sent by 9" "237 237" "$(total messaged 9 9) $(list messaged 9 | wc -l)"
    expect "received by 32" "137 137" "$(total messaged_by 32 32) $(list messaged_by 32 | wc -l)"
    expect "later rows replace earlier ones" \
        "$(awk '$1 == 9 { last[$2] = $3 } END { for (id in last) print last[id] }' "$data/CollegeMsg.txt" | sort -rn | cksum)" \
        "$(list messaged 9 time | cksum)"
    expect "friend entries" 176468 "$(total friend 4100)"
    expect "friends of 107" "1045 1045" "$(total friend 107 107) $(list friend 107 | wc -l)"
    expect "friends of 0" "347 347" "$(total friend 0) $(list friend 0 | wc -l)"
    expect "common to 107 and 1684" 14 \
        "$(call AssocGet "{\"atype\": \"friend\", \"id1\": 107, \"id2s\": [$(list friend 1684 | paste -sd,)]}" | grep -c '^    {')"
}

start_cluster
load messaged CollegeMsg.txt
load friend facebook_combined.txt
check
echo "warm:"
check
stop_all
start_cluster
echo "after a restart:"
check
