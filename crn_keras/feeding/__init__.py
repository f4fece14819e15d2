"""From whatever `fit` is given to checked rows, labels and batches."""
