-- Putting a backup in the place of a history that has moved on.

-- name: highest_counters
SELECT (SELECT max(epoch) FROM turnlog_partitions), (SELECT max(fence) FROM turnlog_positions)

-- name: lift_epochs
UPDATE turnlog_partitions SET epoch = :epoch WHERE epoch < :epoch

-- name: lift_fences
UPDATE turnlog_positions SET fence = :fence WHERE fence < :fence

-- name: users
SELECT app, user_id FROM turnlog_sessions UNION SELECT app, user_id FROM turnlog_shared_writes

-- name: mark_user_deleted
UPDATE turnlog_sessions SET deleted = id WHERE app = :app AND user_id = :user AND deleted = 0

-- name: last_record_of_user
SELECT data FROM turnlog_records WHERE id = (
    SELECT MAX(id) FROM turnlog_records WHERE session_id IN (
        SELECT id FROM turnlog_sessions WHERE app = :app AND user_id = :user AND deleted = 0
    )
)
