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

CREATE TABLE evictions (
    schedd TEXT NOT NULL,
    job TEXT NOT NULL,
    evicted_at BIGINT NOT NULL,
    is_open BIGINT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (schedd, job, evicted_at)
);

CREATE INDEX evictions_by_time ON evictions (evicted_at);

-- Small records of which there is one each, such as the groups' past usage.
CREATE TABLE singletons (
    name TEXT PRIMARY KEY,
    record TEXT NOT NULL
);
