# Serves other machines, with TLS: docker compose -f docker-compose.yml -f docker-compose.tls.yml up
services:
  tensorwire:
    ports: !override
      - "${TENSORWIRE_PORT:-8470}:8470"
    environment:
      TENSORWIRE_TLS: "on"
