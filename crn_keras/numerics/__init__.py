"""Arrays in, arrays out: nothing here knows of layers or models."""
