"""Where we meet Keras and its three backends beyond `keras.ops`."""
