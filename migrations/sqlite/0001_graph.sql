-- The tables of ../mysql/0001_graph.sql, which explains them.
--
-- SQLite has only signed integers. Ids are stored with the same 64 bits, so those from 2^63 up show
-- as negative. tao_assocs.id2 must also sort, so it is stored minus 2^63.

CREATE TABLE IF NOT EXISTS tao_cluster (
    singleton    INTEGER NOT NULL PRIMARY KEY,
    cluster_id   BLOB    NOT NULL,
    shard_count  INTEGER NOT NULL,
    hash_version INTEGER NOT NULL
) STRICT;

CREATE TABLE IF NOT EXISTS tao_schemas (
    version INTEGER NOT NULL PRIMARY KEY,
    source  TEXT    NOT NULL
) STRICT;

CREATE TABLE IF NOT EXISTS tao_types (
    kind   TEXT    NOT NULL,
    number INTEGER NOT NULL,
    name   TEXT    NOT NULL,
    PRIMARY KEY (kind, number),
    UNIQUE (kind, name)
) STRICT;

CREATE TABLE IF NOT EXISTS tao_shards (
    shard    INTEGER NOT NULL PRIMARY KEY,
    position INTEGER NOT NULL
) STRICT;

CREATE TABLE IF NOT EXISTS tao_gaps (
    shard          INTEGER NOT NULL,
    after_position INTEGER NOT NULL,
    until_position INTEGER NOT NULL,
    PRIMARY KEY (shard, after_position)
) STRICT, WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS tao_log (
    shard     INTEGER NOT NULL,
    position  INTEGER NOT NULL,
    commit_id INTEGER NOT NULL,
    logged_ms INTEGER NOT NULL,
    record    BLOB    NOT NULL,
    PRIMARY KEY (shard, position)
) STRICT, WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS tao_objects (
    shard      INTEGER NOT NULL,
    id         INTEGER NOT NULL,
    otype      INTEGER NOT NULL,
    version    INTEGER NOT NULL,
    created_ms INTEGER NOT NULL,
    fields     BLOB,
    PRIMARY KEY (shard, id)
) STRICT;

CREATE TABLE IF NOT EXISTS tao_assocs (
    shard  INTEGER NOT NULL,
    id1    INTEGER NOT NULL,
    atype  INTEGER NOT NULL,
    id2    INTEGER NOT NULL,
    time   INTEGER NOT NULL,
    fields BLOB    NOT NULL,
    PRIMARY KEY (shard, id1, atype, id2)
) STRICT, WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS tao_assocs_by_time ON tao_assocs (shard, id1, atype, time, id2);

CREATE TABLE IF NOT EXISTS tao_counts (
    shard INTEGER NOT NULL,
    id1   INTEGER NOT NULL,
    atype INTEGER NOT NULL,
    count INTEGER NOT NULL,
    PRIMARY KEY (shard, id1, atype)
) STRICT, WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS tao_receipts (
    shard       INTEGER NOT NULL,
    anchor      INTEGER NOT NULL,
    request_id  BLOB    NOT NULL,
    saved_ms    INTEGER NOT NULL,
    fingerprint BLOB    NOT NULL,
    response    BLOB    NOT NULL,
    PRIMARY KEY (shard, anchor, request_id)
) STRICT, WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS tao_receipts_by_age ON tao_receipts (shard, saved_ms);
