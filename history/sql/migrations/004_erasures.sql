-- One row for each erasure. `user_id` is emptied once no step needs it, and `subject` stays.
CREATE TABLE turnlog_erasures (
    id $text PRIMARY KEY,
    app $text NOT NULL,
    user_id $text NOT NULL,
    subject $text NOT NULL,
    partition INTEGER NOT NULL,
    requested_at $text NOT NULL,
    stage $text NOT NULL DEFAULT 'requested',
    position BIGINT NOT NULL DEFAULT 0,
    sessions BIGINT NOT NULL DEFAULT 0,
    events BIGINT NOT NULL DEFAULT 0,
    audited INTEGER NOT NULL DEFAULT 0,
    remains $text NOT NULL DEFAULT ''
);
CREATE INDEX turnlog_erasures_unfinished ON turnlog_erasures (requested_at) WHERE stage <> 'done';
CREATE INDEX turnlog_erasures_unaudited ON turnlog_erasures (requested_at) WHERE audited = 0;
