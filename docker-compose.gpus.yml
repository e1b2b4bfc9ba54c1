# A server for each of the host's GPUs, as each other's peers, on ports 8470 to 8477:
#   docker compose -f docker-compose.yml -f docker-compose.gpus.yml up
# To try it without GPUs, add docker-compose.cpu.yml after this file, and set TENSORWIRE_DEVICE=cpu,cpu,cpu.
services:
  tensorwire:
    # Plain HTTP, so only on the host's loopback. To serve other machines, add docker-compose.gpus-tls.yml.
    ports: !override
      - "127.0.0.1:8470-${TENSORWIRE_LAST_PORT:-8477}:8470-${TENSORWIRE_LAST_PORT:-8477}"
    environment:
      TENSORWIRE_DEVICE: ${TENSORWIRE_DEVICE:-all}
    deploy:
      resources:
        reservations:
          devices: !override
            - driver: nvidia
              count: all
              capabilities: [gpu]
