-- The writes of `user:` and `app:` keys.

-- name: save_shared_writes
INSERT INTO turnlog_shared_writes
    (app, owner, key, version, record_id, appended_us, user_id, origin, value)
VALUES $rows
ON CONFLICT (app, owner, key, version, record_id, appended_us) DO UPDATE SET
    user_id = excluded.user_id, origin = excluded.origin, value = excluded.value

-- name: next_owner_in_state
SELECT app, user_id FROM turnlog_state WHERE (app, user_id) >= (:app, :owner)
ORDER BY app, user_id LIMIT 1

-- name: next_owner_in_shared_writes
SELECT app, owner FROM turnlog_shared_writes WHERE (app, owner) >= (:app, :owner)
ORDER BY app, owner LIMIT 1

-- name: shared_writes_at
-- Each key's last write as of a moment: see `Moment.includes`.
SELECT written.key, written.version, written.value, written.origin
FROM turnlog_state AS known CROSS JOIN turnlog_shared_writes AS written
WHERE known.app = :app AND known.user_id = :owner AND known.session_id = 0
    AND written.app = :app AND written.owner = :owner AND written.key = known.key
    AND written.version = (
        SELECT version FROM turnlog_shared_writes
        WHERE app = :app AND owner = :owner AND key = known.key AND version <= :highest
            AND (record_id BETWEEN :first AND :upto
                OR (appended_us <= :appended_us AND record_id NOT BETWEEN :beyond AND :last))
        ORDER BY version DESC LIMIT 1
    )

-- name: delete_shared_writes
-- An `app:` value that is still current stays, as it does in the state.
DELETE FROM turnlog_shared_writes
WHERE app = :app AND user_id = :user AND NOT (owner = '' AND EXISTS (
    SELECT 1 FROM turnlog_state AS known
    WHERE known.app = :app AND known.user_id = '' AND known.session_id = 0 AND known.scope = 'app'
        AND known.key = turnlog_shared_writes.key AND known.version = turnlog_shared_writes.version
))

-- name: disown_shared_writes
UPDATE turnlog_shared_writes SET user_id = '', origin = :origin
WHERE app = :app AND user_id = :user

-- name: app_first_sessions
SELECT min(id) FROM turnlog_sessions WHERE app = :app AND deleted = 0 GROUP BY id / :size

-- name: user_first_sessions
SELECT id FROM turnlog_sessions WHERE app = :app AND user_id = :user AND deleted = 0
ORDER BY +id LIMIT 1

-- name: write_before
SELECT version FROM turnlog_shared_writes
WHERE app = :app AND owner = :owner AND key = :key AND version < :version LIMIT 1

-- name: drop_writes_before
-- A living session's own writes stay, since a rebuild looks for them.
DELETE FROM turnlog_shared_writes
WHERE app = :app AND owner = :owner AND key = :key AND version IN (
    SELECT version FROM turnlog_shared_writes
    WHERE app = :app AND owner = :owner AND key = :key AND version < :version AND NOT EXISTS (
        SELECT 1 FROM turnlog_records CROSS JOIN turnlog_sessions
        WHERE turnlog_records.id = record_id AND turnlog_sessions.id = session_id AND deleted = 0
    )
    ORDER BY version LIMIT :limit
)
RETURNING version
