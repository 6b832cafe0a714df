-- $id, $bytes and $text stand for each database's own type.

-- One row. `format` is the number of the last migration applied. `moved_to` names the history that
-- has replaced this one.
CREATE TABLE turnlog_deployment (
    id $text NOT NULL,
    format INTEGER NOT NULL,
    partitions INTEGER NOT NULL,
    moved_to $text NOT NULL DEFAULT ''
);

-- `epoch` counts the partition's recoveries; `mark` names the stream entry that history ends with.
CREATE TABLE turnlog_partitions (
    partition INTEGER PRIMARY KEY,
    epoch BIGINT NOT NULL DEFAULT 0,
    mark $text NOT NULL DEFAULT ''
);

-- How far each consumer has come. Only the holder of the latest `fence` may move `position`.
-- `seen_us` is when a user's consumer last said that it was running.
CREATE TABLE turnlog_positions (
    consumer $text NOT NULL,
    partition INTEGER NOT NULL,
    position BIGINT NOT NULL DEFAULT 0,
    fence BIGINT NOT NULL DEFAULT 0,
    seen_us BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (consumer, partition)
);

-- `id` is that of the session's first record, and `deleted` that of its last, or 0 while it lives.
-- `latest` is the highest timestamp so far, and `updated` that of the last record.
-- A row with an empty `session` is the notice of an erasure.
CREATE TABLE turnlog_sessions (
    id $id PRIMARY KEY,
    app $text NOT NULL,
    user_id $text NOT NULL,
    session $text NOT NULL,
    seq BIGINT NOT NULL,
    position BIGINT NOT NULL,
    epoch BIGINT NOT NULL,
    updated $text NOT NULL,
    latest $text NOT NULL,
    deleted BIGINT NOT NULL
);
CREATE UNIQUE INDEX turnlog_sessions_live ON turnlog_sessions (app, user_id, session)
    WHERE deleted = 0;
CREATE INDEX turnlog_sessions_deleted ON turnlog_sessions (deleted) WHERE deleted > 0;
CREATE INDEX turnlog_sessions_former ON turnlog_sessions (app, user_id, session) WHERE deleted > 0;
CREATE INDEX turnlog_sessions_notices ON turnlog_sessions (id) WHERE session = '';

-- The log. `id` is the partition times 2^48 plus the position; `data` is the record's JSON.
CREATE TABLE turnlog_records (
    id $id PRIMARY KEY,
    session_id BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    epoch BIGINT NOT NULL,
    kind $text NOT NULL,
    latest $text NOT NULL,
    fingerprints $text NOT NULL,
    data $bytes NOT NULL
);
CREATE INDEX turnlog_records_by_session ON turnlog_records (session_id, seq);

-- The fold of the log. A user's keys have session 0, and an app's have no user either.
-- Keys are bytes because they may hold NUL.
CREATE TABLE turnlog_state (
    app $text NOT NULL,
    user_id $text NOT NULL,
    session_id BIGINT NOT NULL,
    scope $text NOT NULL,
    key $bytes NOT NULL,
    version BIGINT NOT NULL,
    value $bytes NOT NULL,
    PRIMARY KEY (app, user_id, session_id, scope, key)
);

-- Each run as of its last record, whose position is `version`.
CREATE TABLE turnlog_runs (
    session_id BIGINT NOT NULL,
    id $text NOT NULL,
    status $text NOT NULL,
    version BIGINT NOT NULL,
    data $bytes NOT NULL,
    PRIMARY KEY (session_id, id)
);
CREATE INDEX turnlog_runs_open ON turnlog_runs (session_id) WHERE status IN ('queued', 'running');

CREATE TABLE turnlog_dead_letters (
    consumer $text NOT NULL,
    partition INTEGER NOT NULL,
    entry $text NOT NULL,
    found $text NOT NULL,
    reason $text NOT NULL,
    data $bytes NOT NULL,
    PRIMARY KEY (consumer, partition, entry)
);

-- Every write of a `user:` or `app:` key. These keys outlive the sessions that write them, so
-- their past cannot be read from the records, which go with their session.
-- `owner` is the user whose key it is, and empty for an `app:` key. `user_id` is the writer's.
-- The primary key holds all that decides whether a write had happened at some moment.
CREATE TABLE turnlog_shared_writes (
    app $text NOT NULL,
    owner $text NOT NULL,
    key $bytes NOT NULL,
    version BIGINT NOT NULL,
    record_id BIGINT NOT NULL,
    appended_us BIGINT NOT NULL,
    user_id $text NOT NULL,
    origin $bytes NOT NULL,
    value $bytes NOT NULL,
    PRIMARY KEY (app, owner, key, version, record_id, appended_us)
);
CREATE INDEX turnlog_shared_writes_by_writer ON turnlog_shared_writes (app, user_id);

-- The sessions in which a consumer has yet to handle records that its position has passed: those
-- from `position` on, about `waiting` of them, none below `seq`. With a `reason` the session is
-- parked at that record since `found`, and is tried again at `due` (in microseconds since 1970).
CREATE TABLE turnlog_backlogs (
    session_id BIGINT NOT NULL,
    consumer $text NOT NULL,
    partition INTEGER NOT NULL,
    position BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    waiting BIGINT NOT NULL,
    failures BIGINT NOT NULL,
    reason $text NOT NULL,
    found $text NOT NULL,
    due BIGINT NOT NULL,
    PRIMARY KEY (session_id, consumer)
);
CREATE INDEX turnlog_backlogs_due ON turnlog_backlogs (consumer, partition, due);

-- The digest of the URL that each webhook posts to.
CREATE TABLE turnlog_receivers (
    consumer $text PRIMARY KEY,
    digest $text NOT NULL
);

-- One row for each erasure. `user_id` is emptied once no step needs it, and `subject` stays.
-- `notice` is the id of the session that tells consumers, if there were any.
CREATE TABLE turnlog_erasures (
    id $text PRIMARY KEY,
    app $text NOT NULL,
    user_id $text NOT NULL,
    subject $text NOT NULL,
    partition INTEGER NOT NULL,
    requested_at $text NOT NULL,
    stage $text NOT NULL DEFAULT 'requested',
    notice BIGINT NOT NULL DEFAULT 0,
    sessions BIGINT NOT NULL DEFAULT 0,
    events BIGINT NOT NULL DEFAULT 0,
    audited INTEGER NOT NULL DEFAULT 0,
    remains $text NOT NULL DEFAULT ''
);
CREATE INDEX turnlog_erasures_unfinished ON turnlog_erasures (requested_at) WHERE stage <> 'done';
CREATE INDEX turnlog_erasures_unaudited ON turnlog_erasures (requested_at) WHERE audited = 0;
