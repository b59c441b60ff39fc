-- Run by `tao cluster finalize`, and when a cluster is created. Neither statement copies its table.

-- Room for a commit's results.
ALTER TABLE tao_receipts MODIFY response VARBINARY(60000) NOT NULL;

-- Older leaders ignore tao_locks. Each of their writes inserts into tao_shards without naming this
-- column, which has no default, so from now on the server refuses their writes.
ALTER TABLE tao_shards ADD COLUMN feature_level SMALLINT UNSIGNED NOT NULL;
