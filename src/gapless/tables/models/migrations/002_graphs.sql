-- A hash of what the saved state means. It is empty until release 0.1's state has been upgraded.
ALTER TABLE _gapless_generations ADD COLUMN layout TEXT NOT NULL DEFAULT '';

-- New whenever the table's rows change.
ALTER TABLE _gapless_generations ADD COLUMN stamp TEXT NOT NULL DEFAULT '';

-- The stamp, by name, of each table that it reads, as of its last commit.
ALTER TABLE _gapless_generations ADD COLUMN follows TEXT NOT NULL DEFAULT '{}';

-- The logs that it reads, itself or through other tables. In release 0.1's, the cursors name them.
ALTER TABLE _gapless_generations ADD COLUMN logs TEXT NOT NULL DEFAULT '[]';

-- Its logic and its logs' columns, by which a schema that has only been widened is recognised.
ALTER TABLE _gapless_generations ADD COLUMN basis TEXT NOT NULL DEFAULT '';

UPDATE _gapless_generations SET stamp = id;

ALTER TABLE _gapless_quarantine ADD COLUMN log TEXT NOT NULL DEFAULT '';

UPDATE _gapless_quarantine SET log = coalesce((
    SELECT min(c.log) FROM _gapless_generations own
    JOIN _gapless_generations namesake ON namesake.name = own.name
    JOIN _gapless_cursors c ON c.generation = namesake.id
    WHERE own.id = _gapless_quarantine.generation AND (namesake.id = own.id OR NOT EXISTS (
        SELECT 1 FROM _gapless_cursors WHERE generation = own.id
    ))
), '');

-- postgres
ALTER TABLE _gapless_quarantine
    DROP CONSTRAINT _gapless_quarantine_pkey, ADD PRIMARY KEY (generation, log, id);

-- sqlite
ALTER TABLE _gapless_quarantine RENAME TO _gapless_copy;

-- sqlite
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
    log TEXT NOT NULL,
    PRIMARY KEY (generation, log, id)
);

-- sqlite
INSERT INTO _gapless_quarantine SELECT * FROM _gapless_copy;

-- sqlite
DROP TABLE _gapless_copy;

-- sqlite
CREATE INDEX _gapless_quarantine_by_state ON _gapless_quarantine (generation, state, stream);
