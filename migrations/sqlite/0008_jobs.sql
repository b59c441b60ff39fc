-- As in ../mysql/0008_jobs.sql.

CREATE TABLE IF NOT EXISTS tao_schema_histories (
    version INTEGER NOT NULL PRIMARY KEY,
    history BLOB    NOT NULL
) STRICT;

CREATE INDEX IF NOT EXISTS tao_objects_by_type ON tao_objects (shard, otype, id);
CREATE INDEX IF NOT EXISTS tao_counts_by_type ON tao_counts (shard, atype, id1);
