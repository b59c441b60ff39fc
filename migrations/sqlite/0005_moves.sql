-- As in ../mysql/0005_moves.sql.
CREATE TABLE IF NOT EXISTS tao_moves (
    shard      INTEGER NOT NULL PRIMARY KEY,
    position   INTEGER NOT NULL,
    is_arrival INTEGER NOT NULL
) STRICT;
