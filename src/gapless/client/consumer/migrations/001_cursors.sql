-- Whoever opens a partition or commits in it raises the revision, and a commit names the revision
-- that it follows. So of two members that both think they own a partition, one is refused.
CREATE TABLE _gapless_consumers (
    group_id TEXT NOT NULL,
    topic TEXT NOT NULL,
    partition INTEGER NOT NULL,
    revision BIGINT NOT NULL,
    place TEXT, -- as in a commit's metadata; null before the first
    PRIMARY KEY (group_id, topic, partition)
);
