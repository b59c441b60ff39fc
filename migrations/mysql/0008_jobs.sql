-- Run by `tao cluster finalize`, and when a cluster is created. Writes go on while the indexes are built.

-- What a schema keeps of earlier ones: former names, first defaults, and the work left for a backfill.
CREATE TABLE IF NOT EXISTS tao_schema_histories (
    version BIGINT UNSIGNED NOT NULL PRIMARY KEY,
    history MEDIUMBLOB      NOT NULL
) ENGINE = InnoDB;

-- These find one type's rows. Associations are found by their lists, which are far fewer.
ALTER TABLE tao_objects ADD KEY tao_objects_by_type (shard, otype, id);
ALTER TABLE tao_counts ADD KEY tao_counts_by_type (shard, atype, id1);
