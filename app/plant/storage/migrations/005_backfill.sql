-- Each unit gets a second row assembler, for history that arrives late, and the state of each tag.
CREATE TABLE assemblers (
    unit INTEGER NOT NULL REFERENCES units ON DELETE CASCADE,
    is_backfill INTEGER NOT NULL,
    due REAL,
    lags TEXT NOT NULL,
    state TEXT NOT NULL,
    readings BLOB NOT NULL,
    tag_states BLOB NOT NULL,
    PRIMARY KEY (unit, is_backfill)
);
INSERT INTO assemblers SELECT unit, 0, due, '{}', outline, readings, x'' FROM assemblies;
DROP TABLE assemblies;

-- Rows that were inserted before a unit's newest row and have no score yet.
CREATE TABLE unscored_backfill (
    unit INTEGER NOT NULL REFERENCES units ON DELETE CASCADE,
    time INTEGER NOT NULL,
    PRIMARY KEY (unit, time)
) WITHOUT ROWID;
