-- Telling users' consumers of erasures. A notice is a session whose `session` is empty.

-- name: count_notices_given
SELECT count(*) FROM turnlog_erasures WHERE notice > 0

-- name: set_notice
UPDATE turnlog_erasures SET notice = :notice WHERE id = :id

-- name: untold
SELECT id, consumer FROM turnlog_sessions CROSS JOIN turnlog_backlogs
WHERE session = '' AND session_id = id

-- name: untold_users
SELECT app, user_id FROM turnlog_sessions WHERE session = ''

-- name: taken_notices
SELECT id FROM turnlog_sessions
WHERE session = '' AND NOT EXISTS (SELECT 1 FROM turnlog_backlogs WHERE session_id = id)
LIMIT :limit
