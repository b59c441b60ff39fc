-- Each cluster file that was applied. Part of the catalog.
CREATE TABLE IF NOT EXISTS tao_layouts (
    version          BIGINT UNSIGNED NOT NULL PRIMARY KEY,
    source           MEDIUMTEXT      NOT NULL,
    catalog_database VARCHAR(64)     NOT NULL -- the file's name for this database
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin;

-- In every database that a cluster file has named: whose it is.
CREATE TABLE IF NOT EXISTS tao_membership (
    singleton   TINYINT UNSIGNED NOT NULL PRIMARY KEY,
    cluster_id  BINARY(16)       NOT NULL,
    database_id BINARY(16)       NOT NULL -- tells when two URLs lead to one database
) ENGINE = InnoDB;

-- The last intent that a shard has made for another, and the last that it has applied from it.
CREATE TABLE IF NOT EXISTS tao_routes (
    shard    SMALLINT UNSIGNED NOT NULL,
    far      SMALLINT UNSIGNED NOT NULL,
    sent     BIGINT UNSIGNED   NOT NULL,
    received BIGINT UNSIGNED   NOT NULL,
    PRIMARY KEY (shard, far)
) ENGINE = InnoDB;

-- Inverse associations that are owed to a shard in another database. Deleted once applied there.
CREATE TABLE IF NOT EXISTS tao_intents (
    shard    SMALLINT UNSIGNED NOT NULL,
    far      SMALLINT UNSIGNED NOT NULL,
    sequence BIGINT UNSIGNED   NOT NULL,
    saved_ms BIGINT            NOT NULL,
    steps    MEDIUMBLOB        NOT NULL,
    PRIMARY KEY (shard, far, sequence)
) ENGINE = InnoDB;
