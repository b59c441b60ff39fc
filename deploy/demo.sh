#!/usr/bin/env bash
# Starts the two regions of compose.yaml and gives a tour with grpcurl. Each step checks its outcome.
# With --check it does not pause, takes free ports, and removes everything afterwards.
set -euo pipefail
cd "$(dirname "$0")"

command -v grpcurl >/dev/null || { echo "the tour needs grpcurl" >&2 && exit 1; }
compose=(docker compose)
docker compose version >/dev/null 2>&1 || compose=(docker-compose)

finish() {
    local status=$?
    "${compose[@]}" kill --signal CONT wan wan-sql >/dev/null 2>&1 || true
    if [ -n "$is_check" ]; then
        [ $status = 0 ] || "${compose[@]}" logs --tail 15 >&2
        "${compose[@]}" down --volumes --timeout 0 2>/dev/null
    fi
}

is_check=
if [ "${1:-}" = --check ]; then
    is_check=1
    export COMPOSE_PROJECT_NAME=tao-demo-check EAST_PORT_1='' EAST_PORT_2='' WEST_PORT_1='' WEST_PORT_2=''
    export CONSOLE_PORT=''
fi
trap finish EXIT

step() {
    [ -n "$is_check" ] || [ ! -t 0 ] || read -rp $'\nPress Enter to go on. '
    printf '\n== %s\n' "$1"
}

# call ADDRESS METHOD JSON: sets $reply, also to an error.
call() {
    reply=$(grpcurl -plaintext -max-time 20 -d "$3" "$1" "tao.v1.TaoService/$2" 2>&1 | tr -s ' \n' ' ') || true
}

# try TEXT ADDRESS METHOD JSON: shows a call, and fails unless its reply has the text.
try() {
    call "${@:2}"
    printf "\$ grpcurl -plaintext -d '%s' %s tao.v1.TaoService/%s\n%s\n" "$4" "$2" "$3" "$reply"
    [[ $reply == *"$1"* ]] || { echo "expected: $1" >&2 && exit 1; }
}

# await TEXT ADDRESS METHOD JSON: waits for up to two minutes until the reply has the text.
await() {
    local until=$((SECONDS + 120))
    until call "${@:2}" && [[ $reply == *"$1"* ]]; do
        [ $SECONDS -lt $until ] || { echo "never came: $1, but $reply" >&2 && exit 1; }
        sleep 0.2
    done
}

soon() {
    await "$@"
    try "$@"
}

wan() {
    "${compose[@]}" kill --signal "$@" 2>/dev/null
}

cluster() {
    echo "\$ tao cluster $*"
    "${compose[@]}" exec -T east-leader tao cluster "$@" --db mysql://tao:demo@a.east:3311/graph
}

rename() {
    echo "{\"id\": $1, \"fields\": {\"$2\": {\"string_value\": \"$3\"}}}"
}

"${compose[@]}" build wan
"${compose[@]}" up --detach
east=$("${compose[@]}" port east-follower-1 7070)
west=$("${compose[@]}" port west-follower-1 7070)
otter='{"id": 1}' post='{"id": 101}' tag=$RANDOM
await '"count"' "$west" AssocCount '{"id1": 104, "atype": "liked_by"}'
await '"user"' "$west" ObjGet "$otter"
printf '\nThe east is at %s and the west at %s. Users belong to the east, and posts to the west.\n' "$east" "$west"
printf 'The console is at http://%s\n' "$("${compose[@]}" port east-follower-1 7080)"

step "The whole cluster, as the east sees it."
await '"user"' "$east" ObjGet "$otter"
await '"post"' "$east" ObjGet "$post"
echo '$ tao status'
# It fails for as long as a server or a replica is still starting.
deadline=$((SECONDS + 120))
until status=$("${compose[@]}" exec -T east-follower-1 tao status); do
    [ $SECONDS -lt $deadline ] || { echo "$status" >&2 && exit 1; }
    sleep 1
done
echo "$status"
grep -Eq '^west +west +follower +west-follower-2:7070 .* up$' <<<"$status"

step "A local hit. The west reads a user from its own memory, 60 ms from the primary."
try '"user"' "$west" ObjGet "$otter"

step "A write from the far region. It goes to the east's primary, and the west sees it at once."
try '"token"' "$west" ObjUpdate "$(rename 1 name "otter $tag")"
try "otter $tag" "$west" ObjGet "$otter"

step "A stale read, then a fresh one. With replication held back, only the token brings the east's write."
wan STOP wan-sql
try '"token"' "$east" ObjUpdate "$(rename 1 name "sea otter $tag")"
token=$(sed -E 's/.*"token": "([^"]*)".*/\1/' <<<"$reply")
try "\"otter $tag" "$west" ObjGet "$otter"
try "sea otter $tag" "$west" ObjGet "{\"id\": 1, \"options\": {\"at_least\": [\"$token\"]}}"

step "A partition. Each region still reads everything, and writes what it has the primary of."
wan STOP wan
try '"token"' "$east" ObjUpdate "$(rename 1 name "lone otter $tag")"
try '"token"' "$west" ObjUpdate "$(rename 101 text "Anyone there? $tag")"
try "sea otter $tag" "$west" ObjGet "$otter"
try '"post"' "$east" ObjGet "$post"
try Unavailable "$west" ObjDelete '{"id": 7}'

step "It heals, and both regions catch up."
wan CONT wan wan-sql
soon "lone otter $tag" "$west" ObjGet "$otter"
soon "Anyone there? $tag" "$east" ObjGet "$post"

step "A promotion. The primary of the posts moves east, which can then write them without the west."
cluster promote b --to east
status=$(cluster status)
echo "$status"
grep -Eq '^b +east +primary$' <<<"$status"
wan STOP wan
soon '"token"' "$east" ObjUpdate "$(rename 101 text "Moved east. $tag")"
wan CONT wan
soon "Moved east. $tag" "$west" ObjGet "$post"
cluster promote b --to west

[ -n "$is_check" ] || printf '\nIt keeps running. To remove it: %s --file deploy/compose.yaml down --volumes\n' "${compose[*]}"
