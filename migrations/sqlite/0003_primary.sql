-- As in ../mysql/0003_primary.sql.
CREATE TABLE IF NOT EXISTS tao_primary (
    singleton    INTEGER NOT NULL PRIMARY KEY,
    server_id    INTEGER NOT NULL,
    term         INTEGER NOT NULL,
    forked_ms    INTEGER NOT NULL,
    heartbeat_ms INTEGER NOT NULL
);
