-- Comparing the stored state with the fold of the log, and mending it.

-- name: live_sessions_after
SELECT id, app, user_id, session FROM turnlog_sessions
WHERE id > :after AND deleted = 0 ORDER BY id LIMIT :limit

-- name: live_session_end
SELECT position FROM turnlog_sessions WHERE id = :id AND deleted = 0

-- name: count_live_sessions
SELECT count(*) FROM turnlog_sessions WHERE deleted = 0

-- name: shared_writes_by_id
SELECT app, owner, key, version, record_id, appended_us, user_id, origin, value
FROM (VALUES $rows) AS wanted CROSS JOIN turnlog_shared_writes
WHERE app = wanted.column1 AND owner = wanted.column2 AND key = wanted.column3
    AND version = wanted.column4

-- name: last_shared_writes
SELECT written.key, written.version, written.value
FROM (
    SELECT key, max(version) AS version FROM turnlog_shared_writes
    WHERE app = :app AND owner = :owner GROUP BY key
) AS latest CROSS JOIN turnlog_shared_writes AS written
WHERE app = :app AND owner = :owner AND written.key = latest.key
    AND written.version = latest.version

-- name: delete_value
DELETE FROM turnlog_state
WHERE app = :app AND user_id = :user AND session_id = :id AND scope = :scope
    AND key = :key

-- name: session_runs
SELECT session_id, id, status, version, data FROM turnlog_runs WHERE session_id = :id
