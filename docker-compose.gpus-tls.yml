# Serves all the GPUs to other machines, with TLS. Add it after docker-compose.gpus.yml.
services:
  tensorwire:
    ports: !override
      - "8470-${TENSORWIRE_LAST_PORT:-8477}:8470-${TENSORWIRE_LAST_PORT:-8477}"
    environment:
      TENSORWIRE_TLS: "on"
