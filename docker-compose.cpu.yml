# Serves the CPU: docker compose -f docker-compose.yml -f docker-compose.cpu.yml up
services:
  tensorwire:
    image: tensorwire:cpu
    build:
      args:
        EXTRA: server
        DEVICE: cpu
    deploy: !reset null
