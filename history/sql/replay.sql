-- Reading the log across sessions.

-- name: replay_records
-- paged
-- An empty id stands for any. No event is timed after its `latest`.
SELECT turnlog_records.id, data FROM turnlog_records CROSS JOIN turnlog_sessions
WHERE turnlog_records.id > :after AND turnlog_records.id <= :upto
    AND turnlog_sessions.id = session_id AND deleted = 0
    AND (:app = '' OR app = :app) AND (:user = '' OR user_id = :user)
    AND (kind <> 'event' OR turnlog_records.latest >= :since)
ORDER BY turnlog_records.id LIMIT :limit
