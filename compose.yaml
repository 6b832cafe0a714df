# turnlog in its production shape, on one host. docs/deploy.md says how to start it.

name: turnlog

x-service: &service
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  networks: [inside]

x-settings: &settings
  TURNLOG_BUS: redis://:${TURNLOG_REDIS_PASSWORD:?see docs/deploy.md}@redis:6379/0
  TURNLOG_HISTORY: postgresql://turnlog@postgres:5432/turnlog
  PGPASSWORD: &postgres-password ${TURNLOG_POSTGRES_PASSWORD:?see docs/deploy.md}
  TURNLOG_PARTITIONS: ${TURNLOG_PARTITIONS:-16}
  TURNLOG_DIR: /data
  TURNLOG_LOG: json

x-turnlog: &turnlog
  <<: *service
  build:
    context: .
    args:
      EXTRAS: ${TURNLOG_EXTRAS:-postgres}
  init: true
  environment: *settings
  depends_on:
    redis: {condition: service_healthy}
    postgres: {condition: service_healthy}

# Nothing can be deleted until the audit sink is there to record it.
x-consumers: &consumers
  session: {condition: service_healthy}
  audit: {condition: service_healthy}

x-check: &check
  interval: 10s
  timeout: 10s
  retries: 3
  start_period: 30s

services:
  redis:
    <<: *service
    image: redis:8
    user: redis
    # With an fsync on every write, an append need not wait for history.
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --save, "",
              --maxmemory, "${TURNLOG_REDIS_MEMORY:-1gb}", --maxmemory-policy, noeviction,
              --requirepass, "${TURNLOG_REDIS_PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${TURNLOG_REDIS_PASSWORD}
    volumes: ["redis:/data"]
    healthcheck:
      <<: *check
      interval: 2s
      start_period: 5m
      # -e makes an error reply, such as LOADING, a failure.
      test: [CMD, redis-cli, -e, ping]

  postgres:
    <<: *service
    image: postgres:18
    user: postgres
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_PASSWORD: *postgres-password
    tmpfs: [/tmp, "/var/run/postgresql:mode=1777"]
    shm_size: 256m
    volumes:
      - postgres:/var/lib/postgresql
      - ./compose.postgres.sql:/docker-entrypoint-initdb.d/turnlog.sql:ro
    healthcheck:
      <<: *check
      interval: 2s
      start_period: 5m
      # Over TCP, where the server that the image runs to set itself up does not listen.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, turnlog]

  session:
    <<: *turnlog
    command: [consume, session, --json, --metrics, "0.0.0.0:9464"]
    deploy: {replicas: 2}
    healthcheck:
      <<: *check
      test: [CMD, turnlog, status]

  audit:
    <<: *turnlog
    command: [consume, audit, --json, --metrics, "0.0.0.0:9464"]
    volumes: ["audit:/data"]
    healthcheck:
      <<: *check
      test: [CMD, turnlog, status, --require, audit]

  gateway:
    <<: *turnlog
    command: [serve, --host, 0.0.0.0, --port, "8470", --json, --metrics, "0.0.0.0:9464"]
    environment:
      <<: *settings
      TURNLOG_API_KEY: ${TURNLOG_API_KEY:?see docs/deploy.md}
    depends_on: *consumers
    networks: [inside, default]
    # Each gateway takes one port of the range.
    ports: ["127.0.0.1:${TURNLOG_PORTS:-8470-8479}:8470"]
    healthcheck:
      <<: *check
      test: [CMD, python, -c, &get "import sys, http.client as h; c = h.HTTPConnection(sys.argv[1]);
             c.request('GET', sys.argv[2]); sys.exit(c.getresponse().status != 200)",
             "127.0.0.1:8470", /readyz]

  worker:
    <<: *turnlog
    command: [worker, "${TURNLOG_AGENT:-weather.py:agent}", --app, "${TURNLOG_APP:-example}",
              --json, --metrics, "0.0.0.0:9464"]
    working_dir: /agents
    volumes: ["${TURNLOG_AGENTS:-./examples}:/agents:ro"]
    depends_on: *consumers
    networks: [inside, default]
    # Runs get 20 seconds to end, and the rest are then closed in the log.
    stop_grace_period: 35s
    healthcheck:
      <<: *check
      test: [CMD, python, -c, *get, "127.0.0.1:9464", /metrics]

networks:
  inside:
    internal: true

volumes:
  redis:
  postgres:
  audit:
