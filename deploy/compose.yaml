# A broker, a simulated crowd and the engine: docker compose -f deploy/compose.yaml up --build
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
    command: simulate counts --tasks 100000 --rate 50 --out kafka://${BROKER:-kafka:9092}/claims

  engine:
    <<: *qtf
    command: >-
      run kafka://${BROKER:-kafka:9092}/claims --state state --follow
      --out kafka://${BROKER:-kafka:9092}/qtf --out results
    restart: on-failure
    stop_grace_period: 1m
    volumes:
      - engine:/data

volumes:
  kafka:
  engine:
