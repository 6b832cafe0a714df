-- The postgres image runs this once, as its superuser, on a new volume.

-- The image insists on a password for the superuser, and was given turnlog's. Without one, the
-- superuser can log in only from inside the container.
ALTER ROLE postgres PASSWORD NULL;

\getenv password POSTGRES_PASSWORD
CREATE ROLE turnlog LOGIN PASSWORD :'password';
CREATE DATABASE turnlog OWNER turnlog;
