# Two replicas behind nginx, with PostgreSQL, Prometheus and Grafana. See docs/deploy.md.
name: stepscope

x-confined: &confined
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # Unlike the default, it rotates.

services:
  stepscoped:
    <<: *confined
    image: stepscope:0.1.0
    # This name in a registry would be someone else's image.
    pull_policy: never
    environment:
      STEPSCOPE_STORE: postgresql://stepscope@postgres/stepscope
      STEPSCOPE_TOKENS: /etc/stepscope/tokens
      STEPSCOPE_MEMORY_LIMIT: 1GiB
      # Or each replica's pools would be sized for the whole host.
      STEPSCOPE_THREADS: "2"
      PGPASSWORD: ${DATABASE_PASSWORD:?run make-secrets first}
    volumes:
      # The folder, because a mounted file would not follow an editor's save.
      - ./secrets/server:/etc/stepscope:ro
    networks: [front, database]
    depends_on:
      postgres: { condition: service_healthy }
    # Longer than --drain-timeout.
    stop_grace_period: 30s
    deploy:
      replicas: 2
      resources:
        limits: { memory: 1536M }

  balancer:
    <<: *confined
    image: nginx:1.28-alpine
    user: "101:101"
    entrypoint: [nginx, -e, stderr, -c, /etc/nginx/nginx.conf]
    volumes:
      - ./nginx.conf:/etc/nginx/nginx.conf:ro
      - ./secrets/server:/etc/stepscope:ro
    networks: [front]
    ports:
      # With a BIND_ADDRESS these lead to 18420 and 18421, which take only TLS.
      - ${BIND_ADDRESS:-127.0.0.1}:7420:${BIND_ADDRESS:+1}8420
      - ${BIND_ADDRESS:-127.0.0.1}:7421:${BIND_ADDRESS:+1}8421
    ulimits:
      nofile: 65536
    depends_on:
      stepscoped: { condition: service_healthy }
    deploy:
      resources:
        limits: { memory: 512M }

  postgres:
    <<: *confined
    image: postgres:17
    user: "999:999"
    environment:
      POSTGRES_USER: stepscope
      POSTGRES_DB: stepscope
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?run make-secrets first}
    tmpfs: [/tmp, "/var/run/postgresql:uid=999,gid=999"]
    shm_size: 256M
    volumes:
      - postgres:/var/lib/postgresql/data
    networks: [database]
    healthcheck:
      # By TCP, which the image's temporary server of the first start does not answer.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=stepscope]
      interval: 5s
      start_period: 60s
    stop_grace_period: 1m
    deploy:
      resources:
        limits: { memory: 2G }

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=30d
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    secrets: [prometheus-token]
    networks: [front]
    ports:
      # It has no login, so it stays on loopback.
      - 127.0.0.1:9090:9090
    deploy:
      resources:
        limits: { memory: 1G }

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run make-secrets first}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_SERVER_PROTOCOL: http${BIND_ADDRESS:+s}
      GF_SERVER_CERT_FILE: /etc/stepscope/tls.crt
      GF_SERVER_CERT_KEY: /etc/stepscope/tls.key
    volumes:
      - ./secrets/server:/etc/stepscope:ro
      - ./grafana-datasource.yml:/etc/grafana/provisioning/datasources/stepscope.yml:ro
      - ../grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ../grafana/stepscope.json:/etc/grafana/dashboards/stepscope.json:ro
      - grafana:/var/lib/grafana
    networks: [front]
    ports:
      - ${BIND_ADDRESS:-127.0.0.1}:3000:3000
    depends_on: [prometheus]
    deploy:
      resources:
        limits: { memory: 512M }

networks:
  front:
  database:
    internal: true

volumes:
  grafana:
  postgres:
  prometheus:

secrets:
  prometheus-token:
    file: ./secrets/prometheus.token
