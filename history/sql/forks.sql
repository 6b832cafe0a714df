-- name: unfinished_forks
-- This reads every session, rarely. An index on `updated` would slow each append to history.
SELECT id, position FROM turnlog_sessions WHERE updated = '' AND +deleted = 0
