-- As in ../mysql/0007_finalize.sql. SQLite adds a column without a default only to a new table.

CREATE TABLE tao_shards_next (
    shard         INTEGER NOT NULL PRIMARY KEY,
    position      INTEGER NOT NULL,
    feature_level INTEGER NOT NULL
) STRICT;
INSERT INTO tao_shards_next SELECT shard, position, 0 FROM tao_shards;
DROP TABLE tao_shards;
ALTER TABLE tao_shards_next RENAME TO tao_shards;
