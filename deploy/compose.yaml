# A farm on one machine, for devices on the network. compose.usb.yaml adds USB. docs/deploy.md has the steps.
name: opfarm

x-opfarm: &opfarm
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  restart: unless-stopped
  stop_grace_period: 1m
  depends_on:
    postgres:
      condition: service_healthy
    redis:
      condition: service_started
  environment:
    OPFARM_DATABASE_URL: postgresql://opfarm:${OPFARM_DATABASE_PASSWORD:?set it in deploy/.env}@postgres/opfarm
    OPFARM_BROKER_URL: redis://:${OPFARM_BROKER_PASSWORD:?set it in deploy/.env}@redis:6379/0
    OPFARM_WEBHOOK_URL: ${OPFARM_WEBHOOK_URL:-}
    OPFARM_MAVEN_REPOSITORY: ${OPFARM_MAVEN_REPOSITORY:-}
    OPFARM_GOOGLE_MAVEN_REPOSITORY: ${OPFARM_GOOGLE_MAVEN_REPOSITORY:-}
  volumes:
    - state:/var/lib/opfarm
    - ./sweeps:/sweeps:ro

services:
  server:
    <<: *opfarm
    command: [serve, --listen, 0.0.0.0, --port, "8470"]
    ports:
      - 127.0.0.1:8470:8470
  worker:
    <<: *opfarm
    command: [worker]
  beat:
    <<: *opfarm
    command: [beat]
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: opfarm
      POSTGRES_PASSWORD: ${OPFARM_DATABASE_PASSWORD}
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, opfarm]
      interval: 3s
      retries: 20
    volumes:
      - database:/var/lib/postgresql/data
  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${OPFARM_BROKER_PASSWORD}"]

volumes:
  state:
  database:
