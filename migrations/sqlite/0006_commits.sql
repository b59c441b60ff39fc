-- As in ../mysql/0006_commits.sql.

CREATE TABLE IF NOT EXISTS tao_locks (
    shard   INTEGER NOT NULL,
    attempt BLOB    NOT NULL,
    locks   BLOB    NOT NULL,
    PRIMARY KEY (shard, attempt)
) STRICT, WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS tao_decisions (
    shard    INTEGER NOT NULL,
    attempt  BLOB    NOT NULL,
    decision BLOB    NOT NULL,
    PRIMARY KEY (shard, attempt)
) STRICT, WITHOUT ROWID;
