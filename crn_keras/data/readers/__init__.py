"""A reader for each format. They give typed columns, and nothing later knows the format."""
