-- Every statement, in SQL that SQLite and PostgreSQL share.
-- `:name` is a parameter. `$rows` is a list of rows, whose columns are column1, column2, …
-- `-- paged`, as a statement's first line, says that its caller stops reading once the column
-- `data` has filled a page.

-- name: deployment
SELECT id, format, partitions FROM turnlog_deployment

-- name: format
SELECT format, moved_to FROM turnlog_deployment

-- name: create_deployment
INSERT INTO turnlog_deployment (id, format, partitions) VALUES (:id, :format, :partitions)

-- name: set_format
UPDATE turnlog_deployment SET format = :format

-- name: set_moved
UPDATE turnlog_deployment SET moved_to = :moved_to

-- name: create_partitions
INSERT INTO turnlog_partitions (partition) VALUES $rows

-- name: begin_epoch
UPDATE turnlog_partitions SET epoch = epoch + 1 WHERE partition = :partition RETURNING epoch

-- name: mark
SELECT mark FROM turnlog_partitions WHERE partition = :partition

-- name: set_marks
UPDATE turnlog_partitions SET mark = given.column2
FROM (VALUES $rows) AS given WHERE partition = given.column1

-- name: add_consumer
INSERT INTO turnlog_positions (consumer, partition) VALUES $rows ON CONFLICT DO NOTHING

-- name: claim
-- Waits for a commit under the old fence to end, and shuts out any that follows.
UPDATE turnlog_positions SET fence = fence + 1
WHERE consumer = :consumer AND partition = :partition
RETURNING fence, position

-- name: advance_all
UPDATE turnlog_positions SET position = given.column4
FROM (VALUES $rows) AS given
WHERE consumer = given.column1 AND partition = given.column2 AND fence = given.column3
RETURNING partition

-- name: positions
SELECT consumer, partition, position FROM turnlog_positions ORDER BY consumer, partition

-- name: consumer_positions
SELECT partition, position FROM turnlog_positions WHERE consumer = :consumer

-- name: sessions_by_id
SELECT id, seq, latest, updated
FROM (VALUES $rows) AS wanted CROSS JOIN turnlog_sessions
WHERE id = wanted.column1

-- name: sessions_by_key
SELECT app, user_id, session, id, seq, position, epoch, updated
FROM (VALUES $rows) AS wanted CROSS JOIN turnlog_sessions
WHERE app = wanted.column1 AND user_id = wanted.column2 AND session = wanted.column3
    AND deleted = 0

-- name: user_session_keys
SELECT app, user_id, session FROM turnlog_sessions
WHERE app = :app AND user_id = :user AND session > :session AND deleted = 0
ORDER BY session LIMIT :limit

-- name: app_session_keys
SELECT app, user_id, session FROM turnlog_sessions
WHERE app = :app AND (user_id, session) > (:user, :session) AND deleted = 0
ORDER BY user_id, session LIMIT :limit

-- name: all_session_keys
SELECT app, user_id, session FROM turnlog_sessions
WHERE (app, user_id, session) > (:app, :user, :session) AND deleted = 0
ORDER BY app, user_id, session LIMIT :limit

-- name: save_sessions
INSERT INTO turnlog_sessions
    (id, app, user_id, session, seq, position, epoch, updated, latest, deleted)
VALUES $rows
ON CONFLICT (id) DO UPDATE SET
    seq = excluded.seq, position = excluded.position, epoch = excluded.epoch,
    updated = excluded.updated, latest = excluded.latest

-- name: mark_deleted
UPDATE turnlog_sessions SET deleted = :deleted WHERE id = :id

-- name: add_records
INSERT INTO turnlog_records (id, session_id, seq, epoch, kind, latest, fingerprints, data)
VALUES $rows

-- name: session_records
-- paged
-- The unary plus keeps SQLite on the session's index, off the partition's range of ids.
SELECT data FROM turnlog_records
WHERE session_id = :session_id AND seq >= :first_seq
    AND +id > :after AND +id <= :upto AND epoch <= :epoch
ORDER BY seq, id LIMIT :limit

-- name: partition_records
-- paged
SELECT data FROM turnlog_records WHERE id > :after AND id <= :upto ORDER BY id LIMIT :limit

-- name: record_epoch
SELECT epoch FROM turnlog_records WHERE id = :id

-- name: fingerprints
SELECT seq, fingerprints FROM turnlog_records
WHERE session_id = :session_id AND seq > :after_seq AND fingerprints <> ''
ORDER BY seq

-- name: last_seq_before
-- `latest` only grows with seq, so this walks back no further than the answer.
SELECT seq FROM turnlog_records
WHERE session_id = :session_id AND latest < :time
ORDER BY seq DESC LIMIT 1

-- name: state
SELECT app, user_id, session_id, scope, key, version, value
FROM (VALUES $rows) AS wanted CROSS JOIN turnlog_state
WHERE app = wanted.column1 AND user_id = wanted.column2 AND session_id = wanted.column3

-- name: save_state
-- Partitions are applied in any order, so an `app:` key can arrive after a later write of it.
INSERT INTO turnlog_state (app, user_id, session_id, scope, key, version, value)
VALUES $rows
ON CONFLICT (app, user_id, session_id, scope, key) DO UPDATE SET
    version = excluded.version, value = excluded.value
WHERE excluded.version > turnlog_state.version

-- name: delete_state
DELETE FROM turnlog_state WHERE app = :app AND user_id = :user AND session_id = :id

-- name: save_runs
INSERT INTO turnlog_runs (session_id, id, status, version, data) VALUES $rows
ON CONFLICT (session_id, id) DO UPDATE SET
    status = excluded.status, version = excluded.version, data = excluded.data

-- name: open_runs
SELECT id, version, data FROM turnlog_runs
WHERE session_id = :session_id AND status IN ('queued', 'running')

-- name: runs_by_id
SELECT id, version, data FROM (VALUES $rows) AS wanted CROSS JOIN turnlog_runs
WHERE session_id = wanted.column1 AND id = wanted.column2

-- name: partition_open_runs
SELECT app, user_id, session, data
FROM turnlog_runs CROSS JOIN turnlog_sessions
WHERE turnlog_sessions.id = session_id AND session_id >= :first AND session_id < :end
    AND status IN ('queued', 'running')

-- name: delete_runs
DELETE FROM turnlog_runs WHERE session_id = :id

-- name: purge_records
DELETE FROM turnlog_records WHERE id IN (
    SELECT id FROM turnlog_records WHERE session_id = :id ORDER BY seq LIMIT :limit
)
RETURNING id

-- name: purge_session
DELETE FROM turnlog_sessions WHERE id = :id

-- name: add_dead_letters
INSERT INTO turnlog_dead_letters (consumer, partition, entry, found, reason, data)
VALUES $rows ON CONFLICT DO NOTHING

-- name: dead_letters
SELECT consumer, partition, entry, found, reason, data FROM turnlog_dead_letters
ORDER BY found, partition, entry LIMIT :limit

-- name: count_dead_letters
SELECT count(*) FROM turnlog_dead_letters
