#!/usr/bin/env bash
# Runs MySQL with GTIDs, using only mysqld and bash. With SOURCE=HOST:PORT, it begins its life as a
# read-only replica of that server. Later starts keep whatever role it has by then.
set -euo pipefail
data=/var/lib/mysql/data

cat >/tmp/my.cnf <<END
[mysqld]
datadir = $data
socket = /tmp/mysqld.sock
pid-file = /tmp/mysqld.pid
secure-file-priv = NULL
port = $PORT
server-id = $PORT
gtid-mode = ON
enforce-gtid-consistency = ON
relay-log = relay
replica-preserve-commit-order = ON
replica-net-timeout = 4
skip-name-resolve
mysqlx = OFF
END

# The marker is written by MySQL itself, as the last step of the first start.
if [ ! -e /var/lib/mysql/ready ]; then
    rm -rf "$data"
    mysqld --defaults-file=/tmp/my.cnf --initialize-insecure
    cat >/tmp/init.sql <<END
SET sql_log_bin = 0;
CREATE USER tao IDENTIFIED BY '$PASSWORD';
GRANT ALL ON *.* TO tao;
END
    if [ -n "${SOURCE:-}" ]; then
        cat >>/tmp/init.sql <<END
CHANGE REPLICATION SOURCE TO SOURCE_HOST = '${SOURCE%:*}', SOURCE_PORT = ${SOURCE##*:},
    SOURCE_USER = 'tao', SOURCE_PASSWORD = '$PASSWORD', SOURCE_AUTO_POSITION = 1,
    GET_SOURCE_PUBLIC_KEY = 1, SOURCE_CONNECT_RETRY = 1, SOURCE_RETRY_COUNT = 0;
SET PERSIST super_read_only = ON;
START REPLICA;
END
    fi
    echo "SELECT 1 INTO OUTFILE '/var/lib/mysql/ready';" >>/tmp/init.sql
    exec mysqld --defaults-file=/tmp/my.cnf --init-file=/tmp/init.sql --secure-file-priv=/var/lib/mysql
fi
exec mysqld --defaults-file=/tmp/my.cnf
