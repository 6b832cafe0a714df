-- Moving a history to another database.

-- name: set_deployment_id
UPDATE turnlog_deployment SET id = :id
