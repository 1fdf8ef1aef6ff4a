-- Only BIGINT, DOUBLE PRECISION and TEXT, which SQLite and PostgreSQL share. Times are epoch milliseconds, and each
-- `record` is the JSON of the model's type.

-- One row: the lease. `broker` is the name that the workers below were made under. `holder` is a random number for
-- one term of one process, or 0. `batch` numbers that term's transactions, so it also shows that the leader is alive.
CREATE TABLE lease (
    broker TEXT NOT NULL,
    epoch BIGINT NOT NULL,
    holder BIGINT NOT NULL,
    address TEXT NOT NULL,
    batch BIGINT NOT NULL
);

INSERT INTO lease VALUES ('', 0, 0, '', 0);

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

CREATE TABLE gone_workers (
    name TEXT PRIMARY KEY,
    gone_at BIGINT NOT NULL,
    record TEXT NOT NULL,
    -- From the record, for summing usage over time.
    group_name TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    cpus BIGINT NOT NULL,
    memory BIGINT NOT NULL,
    gpus BIGINT NOT NULL
);

CREATE INDEX gone_workers_by_time ON gone_workers (gone_at);

CREATE TABLE requests (
    id TEXT PRIMARY KEY,
    ended_at BIGINT,
    record TEXT NOT NULL
);

CREATE INDEX requests_by_end ON requests (ended_at);

-- Of the requests that are jobs. Each row goes with its request.
CREATE TABLE jobs (
    id TEXT PRIMARY KEY,
    record TEXT NOT NULL
);

-- A job's uploaded files, until it has ended.
CREATE TABLE uploads (
    id TEXT PRIMARY KEY,
    record TEXT NOT NULL
);

-- Users' X.509 proxies, with their keys.
CREATE TABLE proxies (
    owner TEXT PRIMARY KEY,
    expires_at BIGINT NOT NULL,
    record TEXT NOT NULL
);

-- Core-hours, and cost, for each day since 1970.
CREATE TABLE usage (
    day BIGINT NOT NULL,
    group_name TEXT NOT NULL,
    site TEXT NOT NULL,
    held DOUBLE PRECISION NOT NULL,
    used DOUBLE PRECISION NOT NULL,
    lent DOUBLE PRECISION NOT NULL,
    borrowed DOUBLE PRECISION NOT NULL,
    lost DOUBLE PRECISION NOT NULL,
    cost DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (day, group_name, site)
);

CREATE TABLE events (
    number BIGINT PRIMARY KEY,
    happened_at BIGINT NOT NULL,
    group_name TEXT,
    subject TEXT,
    record TEXT NOT NULL
);

CREATE INDEX events_by_time ON events (happened_at);
CREATE INDEX events_by_group ON events (group_name, number);
CREATE INDEX events_by_subject ON events (subject, number);

-- `hash` is the SHA-256 of a secret of 256 random bits.
CREATE TABLE tokens (
    name TEXT PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE,
    record TEXT NOT NULL
);
