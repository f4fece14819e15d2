"""Checks of arguments and atomic files. Nothing here loads Keras."""
