# turnlog on one host. See docs/deploy.md.
#
#   export TURNLOG_API_KEY=$(openssl rand -hex 32)
#   docker compose up --build --wait

name: turnlog

x-service: &service
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  networks: [inside]

x-settings: &settings
  TURNLOG_BUS: redis://redis:6379/0
  TURNLOG_HISTORY: sqlite:////data/history.db
  TURNLOG_DIR: /data

x-turnlog: &turnlog
  <<: *service
  build: .
  init: true
  environment: *settings
  volumes: ["data:/data"]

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
              --maxmemory-policy, noeviction]
    volumes: ["redis:/data"]
    healthcheck:
      <<: *check
      interval: 2s
      start_period: 5m
      # -e makes an error reply, such as LOADING, a failure.
      test: [CMD, redis-cli, -e, ping]

  session:
    <<: *turnlog
    command: [consume, session]
    depends_on:
      redis: {condition: service_healthy}
    healthcheck:
      <<: *check
      test: [CMD, turnlog, status]

  audit:
    <<: *turnlog
    command: [consume, audit]
    depends_on:
      redis: {condition: service_healthy}
    healthcheck:
      <<: *check
      test: [CMD, turnlog, status, --require, audit]

  gateway:
    <<: *turnlog
    command: [serve, --host, 0.0.0.0, --port, "8470"]
    environment:
      <<: *settings
      TURNLOG_API_KEY: ${TURNLOG_API_KEY:?set it to a long secret, such as from openssl rand -hex 32}
    # Nothing can be deleted over HTTP until the audit sink is there to record it.
    depends_on:
      session: {condition: service_healthy}
      audit: {condition: service_healthy}
    networks: [inside, default]
    ports: ["127.0.0.1:${TURNLOG_PORT:-8470}:8470"]
    healthcheck:
      <<: *check
      test: [CMD, python, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8470);
             c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]

networks:
  inside:
    internal: true

volumes:
  redis:
  data:
