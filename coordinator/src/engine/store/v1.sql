-- Each BLOB is a message of proto/primfleet/journal/journal.proto or proto/primfleet/v1.

CREATE TABLE runs (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    spec   BLOB NOT NULL, -- Spec
    status BLOB           -- RunStatus, once the run's parquet files are written
) STRICT;

-- The journals of unfinished runs.
CREATE TABLE facts (
    id   INTEGER PRIMARY KEY,
    run  INTEGER NOT NULL REFERENCES runs,
    fact BLOB NOT NULL -- Fact
) STRICT;
CREATE INDEX facts_by_run ON facts (run);

-- The result files that were imported. A row's run is not in `runs` until its import has finished.
CREATE TABLE imports (
    suite       TEXT NOT NULL,
    head_commit TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    run         INTEGER NOT NULL,
    PRIMARY KEY (suite, head_commit, fingerprint)
) STRICT;

CREATE TABLE bisections (
    id       INTEGER PRIMARY KEY,
    request  TEXT NOT NULL, -- a hash of what was asked; empty for a night's
    finished INTEGER NOT NULL,
    record   BLOB NOT NULL  -- BisectionRecord
) STRICT;

CREATE TABLE schedules (
    suite  TEXT PRIMARY KEY,
    record BLOB NOT NULL -- ScheduleRecord
) STRICT;

CREATE TABLE nights (
    id          INTEGER PRIMARY KEY,
    suite       TEXT NOT NULL,
    finished    INTEGER NOT NULL,
    webhook_due INTEGER,      -- Unix milliseconds, while the webhook is owed
    record      BLOB NOT NULL -- NightRecord
) STRICT;
CREATE INDEX unfinished_nights ON nights (suite) WHERE NOT finished;
CREATE INDEX owed_webhooks ON nights (webhook_due) WHERE webhook_due IS NOT NULL;

CREATE TABLE findings (
    id     INTEGER PRIMARY KEY,
    suite  TEXT NOT NULL,
    state  TEXT NOT NULL,
    record BLOB NOT NULL -- Finding
) STRICT;
CREATE INDEX findings_by_state ON findings (state);

CREATE TABLE builds (
    key      TEXT PRIMARY KEY,
    artifact TEXT NOT NULL,
    built    BLOB NOT NULL -- Built
) STRICT;

CREATE TABLE agents (
    id     TEXT PRIMARY KEY,
    record BLOB NOT NULL -- AgentRecord
) STRICT;

CREATE TABLE devices (
    id     TEXT PRIMARY KEY,
    record BLOB NOT NULL -- DeviceRecord
) STRICT;
