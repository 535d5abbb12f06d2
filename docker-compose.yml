# ECHOIC_PASSWORD=... docker compose up
# The password logs the user "echoic" in to the broker, and is the dashboard's token.
name: echoic

x-echoic: &echoic
  build: .
  restart: unless-stopped
  environment: &login
    ECHOIC_BROKER__USERNAME: echoic
    ECHOIC_BROKER__PASSWORD: ${ECHOIC_PASSWORD:?choose a password and set ECHOIC_PASSWORD}

x-simulator: &simulator
  <<: *echoic
  depends_on:
    service: {condition: service_healthy}
  healthcheck: {disable: true}

services:
  mosquitto:
    image: eclipse-mosquitto:2
    restart: unless-stopped
    user: mosquitto
    environment: *login
    command:
      - sh
      - -c
      - >-
        umask 077 && : > /mosquitto/data/passwords
        && mosquitto_passwd -b /mosquitto/data/passwords echoic "$$ECHOIC_BROKER__PASSWORD"
        && exec mosquitto -c /mosquitto/config/mosquitto.conf
    ports: ["127.0.0.1:1883:1883"]
    volumes:
      - ./docker/mosquitto.conf:/mosquitto/config/mosquitto.conf:ro
      - broker:/mosquitto/data
    healthcheck:
      test: [CMD-SHELL, 'mosquitto_pub -h 127.0.0.1 -p 1883 -u echoic -P "$$ECHOIC_BROKER__PASSWORD" -t health -n']
      interval: 10s

  service:
    <<: *echoic
    command: [serve, /config/echoic.toml]
    environment:
      <<: *login
      ECHOIC_HTTP__HOST: 0.0.0.0
      ECHOIC_HTTP__TOKEN: ${ECHOIC_PASSWORD}
    depends_on:
      mosquitto: {condition: service_healthy}
    ports: ["127.0.0.1:8765:8765"]
    volumes:
      - ./docker/echoic.toml:/config/echoic.toml:ro
      - state:/state

  speech:
    <<: *simulator
    command: [simulate, speech, --as, speech, --binary, --broker, "mqtt://mosquitto:1883"]
  radar:
    <<: *simulator
    command: [simulate, radar, --as, radar, --binary, --broker, "mqtt://mosquitto:1883", --speed, "8"]
  weather:
    <<: *simulator
    command: [simulate, weather, --as, weather, --binary, --broker, "mqtt://mosquitto:1883", --speed, "3000"]
  stock:
    <<: *simulator
    command: [simulate, stock, --as, stock, --binary, --broker, "mqtt://mosquitto:1883", --speed, "4320000"]

volumes:
  broker:
  state:
