# A broker, a simulated city, the engine and Prometheus:
#   docker compose -f deploy/compose.yaml up --build
# The dashboard is then at http://127.0.0.1:8000/, and the alerts at http://127.0.0.1:9090/alerts.
# With --profile grafana, a second engine fills PostgreSQL, which http://127.0.0.1:3000/ shows.
name: qtf-stream

x-qtf: &qtf
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  depends_on:
    kafka:
      condition: service_healthy

services:
  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server localhost:9092 --list
      interval: 5s
      timeout: 15s
      retries: 20

  feed:
    <<: *qtf
    # The city's five minutes pass in five seconds, and its day in 24 minutes. It runs for a day.
    command: >-
      simulate city --workers 50 --claims-per-task 3 --windows 17280 --rate 12
      --out kafka://${BROKER:-kafka:9092}/claims

  engine:
    <<: *qtf
    # There is no token because the port is published on the host's loopback alone.
    command: >-
      run kafka://${BROKER:-kafka:9092}/claims --state state --follow
      --window 5s --bounds 0,100 --target-width 12 --retain 1d
      --out kafka://${BROKER:-kafka:9092}/qtf
      --serve 0.0.0.0:8000 --no-auth
    ports:
      - 127.0.0.1:8000:8000
    restart: on-failure
    stop_grace_period: 1m
    volumes:
      - engine:/data

  prometheus:
    image: prom/prometheus:v3.5.0
    ports:
      - 127.0.0.1:9090:9090
    restart: on-failure
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  postgres:
    image: postgres:17
    profiles: [grafana]
    # There are no passwords because its port is not published.
    environment:
      POSTGRES_USER: qtf
      POSTGRES_HOST_AUTH_METHOD: trust
    volumes:
      - ./grafana/reader.sql:/docker-entrypoint-initdb.d/reader.sql:ro
      - postgres:/var/lib/postgresql/data

  tables:
    <<: *qtf
    profiles: [grafana]
    command: >-
      run kafka://${BROKER:-kafka:9092}/claims --kafka group_id=qtf-tables --state state --follow
      --window 5s --bounds 0,100 --retain 1d --out postgresql://qtf@postgres/qtf
    restart: on-failure
    stop_grace_period: 1m
    volumes:
      - tables:/data

  grafana:
    image: grafana/grafana:12.1.0
    profiles: [grafana]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/qtf.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/qtf.yml:ro
      - ./grafana/provider.yml:/etc/grafana/provisioning/dashboards/qtf.yml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/qtf.json:ro

volumes:
  kafka:
  postgres:
  tables:
  engine:
  prometheus:
