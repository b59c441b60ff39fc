-- Shards that are being handed from one database to another. While one has a row here, it has none
-- in tao_shards. The database that it leaves writes this only once the other has.
CREATE TABLE IF NOT EXISTS tao_moves (
    shard      SMALLINT UNSIGNED NOT NULL PRIMARY KEY,
    position   BIGINT UNSIGNED   NOT NULL, -- this database's copy of the shard is whole as of this
    is_arrival BIGINT            NOT NULL
) ENGINE = InnoDB;
