-- Only BIGINT and TEXT, which SQLite and PostgreSQL share. Times are epoch milliseconds, and each
-- `record` is the JSON of the model's type.

-- One row: the name that the workers below were made under.
CREATE TABLE broker (
    name TEXT PRIMARY KEY
);

CREATE TABLE workers (
    name TEXT PRIMARY KEY,
    record TEXT NOT NULL
);

CREATE TABLE templates (
    group_name TEXT NOT NULL,
    site TEXT NOT NULL,
    flavor TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (group_name, site, flavor)
);

CREATE TABLE failures (
    worker TEXT PRIMARY KEY,
    failed_at BIGINT NOT NULL,
    record TEXT NOT NULL
);

CREATE INDEX failures_by_time ON failures (failed_at);
