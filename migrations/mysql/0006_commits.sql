-- Commits over several databases. Older leaders ignore these tables, so this migration is recorded
-- in tao_migrations only with the next one.

-- The items that an attempt has locked on a shard, until it is applied or aborted.
CREATE TABLE IF NOT EXISTS tao_locks (
    shard   SMALLINT UNSIGNED NOT NULL,
    attempt BINARY(16)        NOT NULL,
    locks   MEDIUMBLOB        NOT NULL,
    PRIMARY KEY (shard, attempt)
) ENGINE = InnoDB;

-- What a committed attempt has left for other databases to do. Deleted once they have done it.
CREATE TABLE IF NOT EXISTS tao_decisions (
    shard    SMALLINT UNSIGNED NOT NULL,
    attempt  BINARY(16)        NOT NULL,
    decision MEDIUMBLOB        NOT NULL,
    PRIMARY KEY (shard, attempt)
) ENGINE = InnoDB;
