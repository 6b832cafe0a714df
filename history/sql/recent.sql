-- name: recent_sessions
-- The live sessions that a partition's last records belong to, the latest first.
SELECT app, user_id, session
FROM (
    SELECT session_id, max(id) AS last_id
    FROM (
        SELECT id, session_id FROM turnlog_records
        WHERE id > :first AND id < :end ORDER BY id DESC LIMIT :records
    ) AS tail
    GROUP BY session_id
) AS written CROSS JOIN turnlog_sessions
WHERE turnlog_sessions.id = written.session_id AND deleted = 0
ORDER BY last_id DESC LIMIT :limit
