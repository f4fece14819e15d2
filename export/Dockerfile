# Bakes a model's versions into the official image. The build context is the model's folder:
#   docker build -f export/Dockerfile --build-context config=export -t digits runs/digits/serving
#   docker run --rm -p 127.0.0.1:8501:8501 digits
FROM tensorflow/serving:2.20.0

COPY . /models/model
COPY --from=config models.config /config/

# The image's entry point passes this on to the server. Batching stays off: with it, one request
# of the wrong shape fails those of other clients.
CMD ["--model_config_file=/config/models.config"]
