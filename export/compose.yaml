# Serves a model's folder as it is, and picks up each new version:
#   MODEL_DIR="$PWD/runs/digits/serving" docker compose -f export/compose.yaml up
services:
  serving:
    image: tensorflow/serving:2.20.0
    # Batching stays off: with it, one request of the wrong shape fails those of other clients.
    command:
      - --model_config_file=/config/models.config
    ports:
      # The server has no authentication, so only this machine may reach it.
      - 127.0.0.1:8500:8500
      - 127.0.0.1:8501:8501
    volumes:
      - ${MODEL_DIR:?set MODEL_DIR to the absolute path of the folder of versions}:/models/model:ro
      - ./models.config:/config/models.config:ro
    restart: unless-stopped
