-- A row is never deleted, so that it stays on the record who muted what, and who ended it.
CREATE TABLE mutes (
    id       INTEGER PRIMARY KEY,
    suite    TEXT NOT NULL,
    cases    TEXT NOT NULL,
    until    INTEGER NOT NULL, -- Unix milliseconds; moved to the present when it is ended early
    ended_by TEXT,
    record   BLOB NOT NULL     -- Mute
) STRICT;

-- The waivers that were given by flag.
CREATE TABLE waivers (
    id     INTEGER PRIMARY KEY,
    suite  TEXT NOT NULL,
    run    INTEGER NOT NULL REFERENCES runs,
    record BLOB NOT NULL -- WaiverRecord
) STRICT;
