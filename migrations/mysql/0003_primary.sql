-- Which server is this database's primary. Replicas have the row too, as of their last transaction.
CREATE TABLE IF NOT EXISTS tao_primary (
    singleton    TINYINT UNSIGNED NOT NULL PRIMARY KEY,
    server_id    BIGINT UNSIGNED  NOT NULL, -- its @@server_id
    term         BIGINT UNSIGNED  NOT NULL, -- grows with each promotion; the highest one wins
    forked_ms    BIGINT           NOT NULL, -- writes after this may have been lost then; 0 if none were
    heartbeat_ms BIGINT           NOT NULL  -- every write acknowledged before this precedes the row
) ENGINE = InnoDB;
