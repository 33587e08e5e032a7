services:
  alphaledger:
    build: .
    restart: unless-stopped
    ports:
      - "127.0.0.1:8000:8000"
    # Every ALPHALEDGER_ setting in this file reaches the service.
    env_file:
      - path: .env
        required: false
    environment:
      DATABASE_URL: postgresql://alphaledger@postgres/alphaledger
      # Kept out of the URL, where some characters would need escaping.
      PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD, for example in .env}
      ALPHALEDGER_ADMIN_TOKEN: ${ALPHALEDGER_ADMIN_TOKEN:-}
    # Requests get 60 s to finish, then webhooks under way get 15 s, and recording them up to 30 s.
    stop_grace_period: 120s
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:16
    restart: unless-stopped
    # Parallel queries and vacuums need more than Docker's 64 MB.
    shm_size: 1gb
    environment:
      POSTGRES_USER: alphaledger
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD, for example in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the first start's set-up server listens on the socket alone.
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "alphaledger"]
      interval: 2s
      retries: 30

volumes:
  postgres:
