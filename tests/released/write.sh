#!/usr/bin/env bash
# Has the release whose binaries are in $1 write a small cluster to the folder $2, on SQLite and on
# MySQL. Run it under `cargo xtask with-sql`, with mysql, mysqldump and python3 on the path.
set -euo pipefail
PATH=$(realpath "$1"):$PATH
mkdir -p "$2"
out=$(realpath "$2")
cd "$(mktemp -d)"
servers=()
trap 'kill "${servers[@]}" 2>/dev/null || true' EXIT

export TAO_ADDR=127.0.0.1:17070 MYSQL_PWD=hunter2
server=${TAO_TEST_MYSQL_URL#*@}
login=(--host=127.0.0.1 "--port=${server#*:}" --user=tao)

cat >first.toml <<'END'
[objects.note]
[objects.user]
table = "users"
fields = { name = "string", karma = { type = "int", default = 7 }, photo = "bytes" }
[assocs.likes]
inverse = "liked_by"
[assocs.friend]
inverse = "friend"
END
sed 's/photo = "bytes"/&, score = "float"/' first.toml >second.toml

# sql DATABASE STATEMENT
sql() {
    if [ "$backend" = mysql ]; then
        mysql "${login[@]}" "released_$1" -e "$2"
    else
        python3 -c 'import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])' "$1.db" "$2"
    fi
}

for backend in sqlite mysql; do
    dir=$out/$backend
    mkdir -p "$dir"
    if [ $backend = mysql ]; then
        urls=("mysql://$server/released_"{a,b}) db=$TAO_TEST_MYSQL_URL/released_a
        refuse="FOR EACH ROW SIGNAL SQLSTATE '45000'"
    else
        urls=(sqlite://{a,b}.db) db=sqlite://a.db
        refuse="BEGIN SELECT RAISE(ABORT, 'no'); END"
    fi
    cat >cluster.toml <<END
regions.here.leaders = ["127.0.0.1:17071"]
tiers.web = { region = "here", followers = ["$TAO_ADDR"] }
databases.a = { region = "here", shards = "0-3", url = "${urls[0]}" }
databases.b = { region = "here", shards = "4-1023", url = "${urls[1]}" }
END
    tao cluster apply cluster.toml --db "$db"
    # The flag begins an epoch, so that there are gaps.
    tao-leader --db "$db" --schema first.toml --listen 127.0.0.1:17071 --snapshot-dir "$dir" --restored &
    servers=($!)
    tao-follower --leader 127.0.0.1:17071 --listen $TAO_ADDR --snapshot-dir "$dir" &
    servers+=($!)
    timeout 30 sh -c 'until tao status >/dev/null 2>&1; do sleep 0.2; done'

    timeout 1 tao watch --checkpoint "$dir/checkpoint" || true
    tao obj add user --id 1 name='Zoë 名' photo=AAH/
    tao obj add note --id 18446744073709551615 text=hello stars:int=-5 seen:bool=true
    tao obj add note --id 9 text=gone && tao obj delete 9
    tao schema apply second.toml
    tao obj update 1 score=0.5
    tao assoc add 1 friend 2 --time 10
    tao assoc add 1 likes 700 --time 20 why=fun
    tao assoc add 1 likes 701 --time 30 && tao assoc delete 1 likes 701
    tao obj add note text=once --json --request-id 00000000-0000-4000-8000-000000000001 >"$dir/receipt.json"

    # The far side of this pair is refused, so its intent stays pending.
    sql b "CREATE TRIGGER refuse BEFORE INSERT ON tao_assocs $refuse"
    tao assoc add 2 likes 702 --time 40 || true
    tao obj get 1 && tao assoc range 1 likes
    tao export >"$dir/export.jsonl"
    cp "$dir/checkpoint" replay
    timeout 2 tao watch --checkpoint replay --json >"$dir/changes.jsonl" || true
    kill "${servers[@]}"
    wait
    servers=()
    sql b "DROP TRIGGER refuse"

    for name in a b; do
        if [ $backend = mysql ]; then
            mysqldump "${login[@]}" --compact --hex-blob --set-gtid-purged=OFF "released_$name" |
                gzip -9n >"$dir/$name.sql.gz"
        else
            sql $name "PRAGMA wal_checkpoint(TRUNCATE)"
            gzip -9n <$name.db >"$dir/$name.db.gz"
        fi
    done
done
