-- Users' consumers: their positions, their backlogs, and the rows that are kept for them.

-- name: consumer_claims
SELECT partition, fence, position FROM turnlog_positions WHERE consumer = :consumer

-- name: start_consumer
INSERT INTO turnlog_positions (consumer, partition, position) VALUES $rows ON CONFLICT DO NOTHING

-- name: remove_consumer
DELETE FROM turnlog_positions WHERE consumer = :consumer

-- name: bind_receiver
INSERT INTO turnlog_receivers (consumer, digest) VALUES (:consumer, :digest)
ON CONFLICT (consumer) DO UPDATE SET digest = turnlog_receivers.digest
RETURNING digest

-- name: forget_receiver
DELETE FROM turnlog_receivers WHERE consumer = :consumer

-- name: save_backlogs
-- The join keeps a reason, which may quote a record, from outliving its session's rows.
INSERT INTO turnlog_backlogs
    (consumer, session_id, partition, position, seq, waiting, failures, reason, found, due)
SELECT given.* FROM (VALUES $rows) AS given CROSS JOIN turnlog_sessions
WHERE turnlog_sessions.id = given.column2
ON CONFLICT (session_id, consumer) DO UPDATE SET
    position = excluded.position, seq = excluded.seq, waiting = excluded.waiting,
    failures = excluded.failures, reason = excluded.reason, found = excluded.found,
    due = excluded.due

-- name: delete_backlogs
-- Given the consumer as it is, SQLite would go through all its backlogs, parked ones too.
DELETE FROM turnlog_backlogs
WHERE (session_id, consumer || '') IN (SELECT column2, column1 FROM (VALUES $rows) AS given)

-- name: clear_backlogs
DELETE FROM turnlog_backlogs WHERE consumer = :consumer

-- name: clear_backlogs_but_notices
DELETE FROM turnlog_backlogs
WHERE consumer = :consumer
    AND session_id NOT IN (SELECT id FROM turnlog_sessions WHERE session = '')

-- name: forget_backlogs
DELETE FROM turnlog_backlogs WHERE session_id = :id

-- name: backlogged_sessions
SELECT session_id FROM (VALUES $rows) AS wanted CROSS JOIN turnlog_backlogs
WHERE consumer = wanted.column1 AND session_id = wanted.column2

-- name: successors
-- The sessions that follow a deleted one of the same id, or a notice of the same user.
SELECT later.id FROM (VALUES $rows) AS wanted CROSS JOIN turnlog_sessions AS later
WHERE later.id = wanted.column1 AND EXISTS (
    SELECT 1 FROM turnlog_sessions AS earlier
    WHERE earlier.app = later.app AND earlier.user_id = later.user_id AND earlier.deleted > 0
        AND earlier.session IN ('', later.session) AND earlier.position < later.position
)

-- name: due_backlogs
-- A successor waits for what it follows, and a notice for all that the user had before it.
SELECT session_id, partition, own.position, own.seq, waiting, failures, reason, found, due
FROM turnlog_backlogs AS own CROSS JOIN turnlog_sessions AS later
WHERE consumer = :consumer AND partition = :partition AND due <= :now AND later.id = session_id
    AND NOT EXISTS (
        SELECT 1 FROM turnlog_sessions AS earlier CROSS JOIN turnlog_backlogs AS theirs
        WHERE earlier.app = later.app AND earlier.user_id = later.user_id AND earlier.deleted > 0
            AND earlier.session IN ('', later.session) AND earlier.position < later.position
            AND theirs.session_id = earlier.id AND theirs.consumer = :consumer
    )
    AND (later.session <> '' OR later.position <= :reached AND NOT EXISTS (
        SELECT 1 FROM turnlog_sessions AS earlier CROSS JOIN turnlog_backlogs AS theirs
        WHERE earlier.app = later.app AND earlier.user_id = later.user_id AND earlier.deleted > 0
            AND (earlier.position, earlier.id) < (later.position, later.id)
            AND theirs.session_id = earlier.id AND theirs.consumer = :consumer
    ))
ORDER BY due LIMIT :limit

-- name: backlog_totals
-- A notice's position is no place in the log, and must not hide the records that are unread.
SELECT consumer, partition, CAST(sum(waiting) AS BIGINT),
    min(CASE WHEN own.position > reached.position THEN reached.position + 1 ELSE own.position END)
FROM turnlog_backlogs AS own JOIN turnlog_positions AS reached USING (consumer, partition)
WHERE reason = '' GROUP BY consumer, partition

-- name: parked_counts
SELECT consumer, count(*) FROM turnlog_backlogs WHERE reason <> '' GROUP BY consumer

-- name: parked
-- An empty consumer stands for all, and position 0 for every record.
SELECT consumer, app, user_id, session, sessions.seq,
    session_id, partition, parked.position, parked.seq, waiting, failures, reason, found, due
FROM turnlog_backlogs AS parked CROSS JOIN turnlog_sessions AS sessions
WHERE sessions.id = session_id AND reason <> '' AND :consumer IN ('', consumer)
    AND (:position = 0 OR (partition = :partition AND parked.position = :position))
ORDER BY found, session_id, consumer LIMIT :limit

-- name: drop_unreadable
DELETE FROM turnlog_dead_letters
WHERE :entry = '' OR (partition = :partition AND entry = :entry)
RETURNING entry

-- name: last_seen
SELECT max(seen_us) FROM turnlog_positions WHERE consumer = :consumer

-- name: mark_seen
UPDATE turnlog_positions SET seen_us = :now WHERE consumer = :consumer

-- name: passed_sessions
-- The deleted sessions that no consumer seen since a time has yet to take, with their last records.
WITH holders AS (
    SELECT consumer, position FROM turnlog_positions
    WHERE partition = :partition AND (seen_us >= :since OR consumer IN ('session', 'audit'))
)
SELECT sessions.id, data
FROM turnlog_sessions AS sessions LEFT JOIN turnlog_records AS last ON last.id = deleted
WHERE deleted > 0 AND deleted > :first AND deleted <= :first + (SELECT min(position) FROM holders)
    AND NOT EXISTS (
        SELECT 1 FROM turnlog_backlogs AS backlogs
        WHERE backlogs.session_id = sessions.id AND consumer IN (SELECT consumer FROM holders)
    )
ORDER BY deleted LIMIT :limit
