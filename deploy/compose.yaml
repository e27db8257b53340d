# The daemon, and a Prometheus that watches it. docs/deployment.md has the commands.
name: tensord

services:
  tensord:
    image: tensord:${BACKEND:-cpu}
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        BACKEND: ${BACKEND:-cpu}
    restart: unless-stopped
    stop_grace_period: 330s # More than --drain-time and --save-time together.
    environment:
      TENSORD_METRICS_LISTEN: 0.0.0.0:9470
    ports:
      - 7470:7470
    volumes:
      - secrets:/etc/tensord/secrets
      - state:/var/lib/tensord
      - cache:/var/cache/tensord
    read_only: true
    tmpfs:
      - /tmp
    cap_drop: [ALL]
    security_opt:
      - no-new-privileges:true
    # With BACKEND=cuda, and Compose 2.30 or later:
    # gpus: all

  prometheus:
    image: docker.io/prom/prometheus:v3.5.0
    restart: unless-stopped
    ports:
      - 127.0.0.1:9090:9090 # Metrics show tenants' names.
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - metrics:/prometheus

volumes:
  secrets:
  state:
  cache:
  metrics:
