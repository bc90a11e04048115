CREATE TABLE _gapless_spool (
    turn INTEGER PRIMARY KEY,
    record BYTEA NOT NULL, -- MessagePack: [topic, value, key, [[name, value], ...] or nil]
    error TEXT -- why Kafka refused it for good; the row stays until the caller has been told
);

CREATE INDEX _gapless_spool_refused ON _gapless_spool (turn) WHERE error IS NOT NULL;
