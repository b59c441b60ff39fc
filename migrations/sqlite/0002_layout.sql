-- The tables of ../mysql/0002_layout.sql, which explains them.

CREATE TABLE IF NOT EXISTS tao_layouts (
    version          INTEGER NOT NULL PRIMARY KEY,
    source           TEXT    NOT NULL,
    catalog_database TEXT    NOT NULL
) STRICT;

CREATE TABLE IF NOT EXISTS tao_membership (
    singleton   INTEGER NOT NULL PRIMARY KEY,
    cluster_id  BLOB    NOT NULL,
    database_id BLOB    NOT NULL
) STRICT;

CREATE TABLE IF NOT EXISTS tao_routes (
    shard    INTEGER NOT NULL,
    far      INTEGER NOT NULL,
    sent     INTEGER NOT NULL,
    received INTEGER NOT NULL,
    PRIMARY KEY (shard, far)
) STRICT, WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS tao_intents (
    shard    INTEGER NOT NULL,
    far      INTEGER NOT NULL,
    sequence INTEGER NOT NULL,
    saved_ms INTEGER NOT NULL,
    steps    BLOB    NOT NULL,
    PRIMARY KEY (shard, far, sequence)
) STRICT, WITHOUT ROWID;
