# A broker and a gateway that share only the socket's folder. Your own services join as the gateway does.
services:
  broker:
    image: infermux
    build: {context: ../.., dockerfile: docs/examples/Containerfile}
    volumes: [socket:/run/infermux]
    network_mode: none
    stop_grace_period: 40s
    restart: on-failure
    healthcheck: {test: [CMD, infermuxctl, status], interval: 5s, start_period: 5m}

  gateway:
    image: infermux
    command: [infermux-gateway, --listen, "0.0.0.0:8000"]
    volumes: [socket:/run/infermux]
    ports: ["127.0.0.1:8000:8000"]
    stop_grace_period: 40s
    restart: on-failure
    depends_on: {broker: {condition: service_healthy}}

volumes:
  socket:
