-- As in ../mysql/0004_fences.sql.

CREATE TABLE IF NOT EXISTS tao_fences (
    atype          INTEGER NOT NULL,
    schema_version INTEGER NOT NULL,
    PRIMARY KEY (atype, schema_version)
) STRICT, WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS tao_widths (
    otype  INTEGER NOT NULL,
    fields INTEGER NOT NULL,
    PRIMARY KEY (otype, fields)
) STRICT, WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS tao_applied (
    schema_version INTEGER NOT NULL PRIMARY KEY
) STRICT;
