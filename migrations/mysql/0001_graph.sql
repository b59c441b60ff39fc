-- The catalog. One database of a cluster holds it.

CREATE TABLE IF NOT EXISTS tao_cluster (
    singleton    TINYINT UNSIGNED NOT NULL PRIMARY KEY,
    cluster_id   BINARY(16)       NOT NULL,
    shard_count  INT UNSIGNED     NOT NULL,
    hash_version INT UNSIGNED     NOT NULL
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS tao_schemas (
    version BIGINT UNSIGNED NOT NULL PRIMARY KEY,
    source  MEDIUMTEXT      NOT NULL
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin;

CREATE TABLE IF NOT EXISTS tao_types (
    kind   VARCHAR(8)        NOT NULL, -- 'object' or 'assoc'
    number SMALLINT UNSIGNED NOT NULL,
    name   VARCHAR(64)       NOT NULL,
    PRIMARY KEY (kind, number),
    UNIQUE KEY by_name (kind, name)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin;

-- The shards. Every key starts with the shard, so that one can be moved to another database.
-- Blobs start with a format byte.

-- A row for each shard that lives here. A write holds its lock until commit.
CREATE TABLE IF NOT EXISTS tao_shards (
    shard    SMALLINT UNSIGNED NOT NULL PRIMARY KEY,
    position BIGINT UNSIGNED   NOT NULL
) ENGINE = InnoDB;

-- Positions that were skipped when an epoch began.
CREATE TABLE IF NOT EXISTS tao_gaps (
    shard          SMALLINT UNSIGNED NOT NULL,
    after_position BIGINT UNSIGNED   NOT NULL,
    until_position BIGINT UNSIGNED   NOT NULL,
    PRIMARY KEY (shard, after_position)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS tao_log (
    shard     SMALLINT UNSIGNED NOT NULL,
    position  BIGINT UNSIGNED   NOT NULL,
    commit_id BIGINT UNSIGNED   NOT NULL, -- lets a writer recognise its own transaction
    logged_ms BIGINT            NOT NULL,
    record    MEDIUMBLOB        NOT NULL,
    PRIMARY KEY (shard, position)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS tao_objects (
    shard      SMALLINT UNSIGNED NOT NULL,
    id         BIGINT UNSIGNED   NOT NULL,
    otype      SMALLINT UNSIGNED NOT NULL,
    version    BIGINT UNSIGNED   NOT NULL,
    created_ms BIGINT            NOT NULL,
    fields     MEDIUMBLOB,                 -- NULL if the type has a table of its own
    PRIMARY KEY (shard, id)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS tao_assocs (
    shard  SMALLINT UNSIGNED NOT NULL,
    id1    BIGINT UNSIGNED   NOT NULL,
    atype  SMALLINT UNSIGNED NOT NULL,
    id2    BIGINT UNSIGNED   NOT NULL,
    time   BIGINT            NOT NULL,
    fields MEDIUMBLOB        NOT NULL,
    PRIMARY KEY (shard, id1, atype, id2),
    KEY tao_assocs_by_time (shard, id1, atype, time, id2)
) ENGINE = InnoDB;

-- An empty list has no row.
CREATE TABLE IF NOT EXISTS tao_counts (
    shard SMALLINT UNSIGNED NOT NULL,
    id1   BIGINT UNSIGNED   NOT NULL,
    atype SMALLINT UNSIGNED NOT NULL,
    count BIGINT UNSIGNED   NOT NULL,
    PRIMARY KEY (shard, id1, atype)
) ENGINE = InnoDB;

-- The response to each recent write that had a request id.
CREATE TABLE IF NOT EXISTS tao_receipts (
    shard       SMALLINT UNSIGNED NOT NULL,
    anchor      BIGINT UNSIGNED   NOT NULL, -- the id that chose the shard
    request_id  BINARY(16)        NOT NULL,
    saved_ms    BIGINT            NOT NULL,
    fingerprint BINARY(16)        NOT NULL,
    response    VARBINARY(1024)   NOT NULL,
    PRIMARY KEY (shard, anchor, request_id),
    KEY tao_receipts_by_age (shard, saved_ms)
) ENGINE = InnoDB;
