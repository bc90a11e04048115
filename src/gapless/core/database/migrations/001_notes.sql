CREATE TABLE _gapless_notes (
    kind TEXT NOT NULL,
    key TEXT NOT NULL,
    text TEXT NOT NULL,
    revision BIGINT NOT NULL,
    written_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (kind, key)
);
