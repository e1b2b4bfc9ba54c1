# `docker compose up` serves the GPU. For the CPU, add docker-compose.cpu.yml. See docs/containers.md.
name: tensorwire

services:
  tensorwire:
    image: tensorwire:cuda
    pull_policy: build # never a registry's image of the same name
    build:
      context: .
      dockerfile: docker/Dockerfile
    # Plain HTTP, so only on the host's loopback. To serve other machines, add docker-compose.tls.yml.
    ports:
      - "127.0.0.1:${TENSORWIRE_PORT:-8470}:8470"
    # An empty value means the server's default.
    environment:
      TENSORWIRE_TLS: "off"
      TENSORWIRE_TOKEN: ${TENSORWIRE_TOKEN:-}
      TENSORWIRE_MEMORY_LIMIT: ${TENSORWIRE_MEMORY_LIMIT:-}
      TENSORWIRE_LEASE_SECONDS: ${TENSORWIRE_LEASE_SECONDS:-}
      TENSORWIRE_PEERS: ${TENSORWIRE_PEERS:-}
      TENSORWIRE_THREADS: ${TENSORWIRE_THREADS:-}
    volumes:
      - data:/data
    # The server exits after a CUDA error, because only a new process recovers from one.
    restart: unless-stopped
    # Longer than the 25 s in which the server lets running requests finish.
    stop_grace_period: 30s
    init: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

volumes:
  data:
