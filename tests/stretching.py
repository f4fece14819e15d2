"""How far a model really stretches distances, found by calling it and nothing else."""

import math

import numpy as np
from helpers import as_float64

STEP = 2.0**-6


def with_random_weights(model, random):
    for weight in model.weights:
        if "float" in weight.dtype:
            values = random.standard_normal(weight.shape)
            if weight.name == "knots":
                # One segment holds most points.
                values = np.array([-900, -9, 9, 900]) + values
            weight.assign(np.abs(values) + 0.1 if "variance" in weight.name else values)
    return model


def cut(model, flat):
    """Return flat rows as the model's inputs."""
    shapes = [tensor.shape[1:] for tensor in model.inputs]
    parts = np.split(flat.astype(np.float32), np.cumsum(list(map(math.prod, shapes)))[:-1], axis=1)
    arrays = [part.reshape(-1, *shape) for part, shape in zip(parts, shapes, strict=True)]
    return arrays if len(arrays) > 1 else arrays[0]


def width_of(model):
    return sum(math.prod(tensor.shape[1:]) for tensor in model.inputs)


def flat_outputs(model, flat):
    return as_float64(model(cut(model, flat), training=False)).reshape(len(flat), -1)


def largest_stretch(model, points):
    """Return the largest `||f(p + v) - f(p)|| / ||v||` along the Jacobians' top singular vectors.

    For a linear model this is the exact norm of its matrix.
    """
    width, ratios = width_of(model), []
    for point in points:
        moves = STEP * np.eye(width + 1, width, k=-1)
        outputs = flat_outputs(model, point + moves)
        direction = np.linalg.svd(outputs[1:] - outputs[0], full_matrices=False)[0][:, 0]
        # In a batch of the same size, for which JAX has compiled already.
        moves[1] = STEP * math.sqrt(width) * direction / 4
        start, end = flat_outputs(model, point + moves)[:2]
        ratios.append(np.linalg.norm(end - start) / np.linalg.norm(moves[1]))
    return max(ratios)
