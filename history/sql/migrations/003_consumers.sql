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
