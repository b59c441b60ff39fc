-- What keeps a leader from harm while it has not heard of the newest schema.

-- A write to the type is refused unless it was checked under this schema version or a later one.
-- A row is added before the type's inverse changes.
CREATE TABLE IF NOT EXISTS tao_fences (
    atype          SMALLINT UNSIGNED NOT NULL,
    schema_version BIGINT UNSIGNED   NOT NULL,
    PRIMARY KEY (atype, schema_version)
) ENGINE = InnoDB;

-- Each number of fields that a type with a table has had. Who knows fewer must not read its rows.
CREATE TABLE IF NOT EXISTS tao_widths (
    otype  SMALLINT UNSIGNED NOT NULL,
    fields BIGINT UNSIGNED   NOT NULL,
    PRIMARY KEY (otype, fields)
) ENGINE = InnoDB;

-- The schemas that were applied to the running cluster. A leader that starts with an earlier file
-- does not undo them. Part of the catalog.
CREATE TABLE IF NOT EXISTS tao_applied (
    schema_version BIGINT UNSIGNED NOT NULL PRIMARY KEY
) ENGINE = InnoDB;
