-- Erasures, and the removal of one user's rows from every table.

-- name: add_erasure
INSERT INTO turnlog_erasures (id, app, user_id, subject, partition, requested_at)
VALUES $rows ON CONFLICT DO NOTHING

-- name: erasures
SELECT * FROM turnlog_erasures ORDER BY requested_at

-- name: erasure
SELECT * FROM turnlog_erasures WHERE id = :id

-- name: unfinished_erasures
SELECT * FROM turnlog_erasures WHERE stage <> 'done' ORDER BY requested_at

-- name: unaudited_erasures
SELECT * FROM turnlog_erasures WHERE audited = 0 AND stage <> 'requested' ORDER BY requested_at

-- name: count_erased
UPDATE turnlog_erasures SET sessions = sessions + :sessions, events = events + :events
WHERE id = :id

-- name: erasure_out_of_history
UPDATE turnlog_erasures SET stage = 'out of history' WHERE id = :id

-- name: erasure_out_of_redis
UPDATE turnlog_erasures SET stage = 'out of redis', user_id = ''
WHERE id = :id AND stage = 'out of history'

-- name: erasure_done
UPDATE turnlog_erasures SET stage = 'done', remains = :remains WHERE id = :id

-- name: erasure_audited
UPDATE turnlog_erasures SET audited = 1 WHERE id = :id

-- name: fence_partition
-- No consumer may store anything that follows from what it read before the erasure.
UPDATE turnlog_positions SET fence = fence + 1 WHERE partition = :partition

-- name: user_sessions
SELECT id, deleted FROM turnlog_sessions
WHERE id > :first AND id < :end AND app = :app AND user_id = :user

-- name: erase_records
DELETE FROM turnlog_records WHERE session_id = :id

-- name: erase_content
DELETE FROM turnlog_records WHERE session_id = :id AND kind NOT IN ('deleted', 'erased')

-- name: unpark_backlogs
-- A reason may quote a record.
UPDATE turnlog_backlogs SET waiting = 1, failures = 0, reason = '', found = '', due = 0
WHERE session_id = :id

-- name: stored_records
SELECT id FROM (VALUES $rows) AS wanted CROSS JOIN turnlog_records WHERE id = wanted.column1

-- name: erase_state
DELETE FROM turnlog_state WHERE app = :app AND user_id = :user

-- name: partition_dead_letters
SELECT consumer, entry FROM turnlog_dead_letters WHERE partition = :partition

-- name: dead_letter_data
SELECT data FROM turnlog_dead_letters
WHERE consumer = :consumer AND partition = :partition AND entry = :entry

-- name: rewrite_dead_letter
UPDATE turnlog_dead_letters SET data = :data, reason = :reason
WHERE consumer = :consumer AND partition = :partition AND entry = :entry

-- name: erase_dead_letter
DELETE FROM turnlog_dead_letters
WHERE consumer = :consumer AND partition = :partition AND entry = :entry
