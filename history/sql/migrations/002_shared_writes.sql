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
