-- One filling of a read model: the live table, a rebuild's shadow, or a snapshot.
CREATE TABLE _gapless_generations (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    role TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    shape TEXT NOT NULL,
    revision TEXT NOT NULL, -- new after every change, so that a stale writer is refused
    committed_at DOUBLE PRECISION NOT NULL,
    yields_until DOUBLE PRECISION NOT NULL, -- it stands still while a rebuild draws level
    failure TEXT,
    UNIQUE (name, role)
);

CREATE TABLE _gapless_cursors (
    generation TEXT NOT NULL,
    log TEXT NOT NULL,
    partition INTEGER NOT NULL,
    position BIGINT NOT NULL,
    checksum BIGINT NOT NULL,
    hold TEXT,
    hints TEXT NOT NULL,
    PRIMARY KEY (generation, log, partition)
);

CREATE TABLE _gapless_pauses (name TEXT PRIMARY KEY);

CREATE TABLE _gapless_quarantine (
    generation TEXT NOT NULL,
    state TEXT NOT NULL,
    reason TEXT NOT NULL,
    partition INTEGER NOT NULL,
    position BIGINT NOT NULL,
    stream TEXT NOT NULL,
    version BIGINT NOT NULL,
    id TEXT NOT NULL,
    type TEXT NOT NULL,
    schema_version TEXT NOT NULL,
    content_type TEXT NOT NULL,
    time BIGINT NOT NULL,
    metadata TEXT NOT NULL,
    payload BYTEA NOT NULL,
    ends_append BOOLEAN NOT NULL,
    checksum BIGINT NOT NULL,
    PRIMARY KEY (generation, id)
);

CREATE INDEX _gapless_quarantine_by_state ON _gapless_quarantine (generation, state, stream);
