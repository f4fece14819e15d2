"""What cells mean: numbers, durations, dates and vectors, however they are spelled."""
