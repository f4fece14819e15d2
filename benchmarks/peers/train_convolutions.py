"""Train a peer's small convolutional network for a given processor time, and certify it.

The peer's word is taken that its hidden layers are 1-Lipschitz, and nothing is allowed for
rounding. The radius uses the distances between the head's rows, as ours does.
"""

import argparse
import json
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

CHECKS, RADIUS = 8, 36 / 255


def torchlip_network(width):
    """That of its tutorial on images, whose width is 16."""
    from deel import torchlip

    def stage(inputs, outputs):
        convolution = torchlip.SpectralConv2d(inputs, outputs, (3, 3), padding="same")
        return convolution, torchlip.GroupSort2(), torchlip.ScaledL2NormPool2d((2, 2))

    return nn.Sequential(
        *stage(3, width),
        *stage(width, 2 * width),
        nn.Flatten(),
        torchlip.SpectralLinear(128 * width, 4 * width),
        torchlip.GroupSort2(),
        torchlip.SpectralLinear(4 * width, 10),
    )


def orthogonium_network(width):
    """Its `StagedCNN` of AOC layers. The default size is far too slow for a CPU."""
    from orthogonium.layers import AdaptiveOrthoConv2d
    from orthogonium.model_factory.models_factory import StagedCNN

    stages = [(width, 1), (2 * width, 0), (4 * width, 0), (8 * width, 0)]
    convolution = partial(AdaptiveOrthoConv2d, kernel_size=3, padding=1)
    return StagedCNN(dim_repeats=stages, dim_nb_dense=(256, 1), conv=convolution, norm=None)


def aol_network(width):
    """The patchwise network of its paper, with two layers of each kind in place of twelve."""
    from orthogonium.layers import MaxMin
    from orthogonium.layers.conv.AOL.aol import AOLConv2D

    def layer(inputs, outputs, side=1):
        convolution = AOLConv2D(inputs, outputs, side, padding=side // 2)
        start = nn.init.dirac_ if inputs == outputs else nn.init.orthogonal_
        start(convolution.parametrizations.weight.original)
        nn.init.zeros_(convolution.bias)
        return convolution

    return nn.Sequential(
        nn.PixelUnshuffle(4),
        *(layer(48, width), MaxMin()),
        *(layer(width, width, 3), MaxMin(), layer(width, width, 3), MaxMin()),
        *(layer(width, 16), nn.PixelUnshuffle(8)),
        *(layer(1024, 256), MaxMin(), layer(256, 256), MaxMin()),
        *(layer(256, 10), nn.Flatten()),
    )


NETWORKS = {
    "deel-torchlip": torchlip_network,
    "orthogonium": orthogonium_network,
    "aol": aol_network,
}


@torch.no_grad()
def accuracies(model, x, y):
    """Return the percentage that is right, and right and certified at 36/255."""
    model.eval()
    with nn.utils.parametrize.cached():
        scores = torch.cat([model(part) for part in x.split(500)])
        head = next(layer for layer in reversed(model) if hasattr(layer, "weight")).weight
    model.train()
    apart = torch.cdist(head.flatten(1), head.flatten(1)).fill_diagonal_(1)[y]
    radii = ((scores.gather(1, y[:, None]) - scores) / apart).scatter(1, y[:, None], torch.inf)
    return [100 * (radii.amin(1) > radius).float().mean().item() for radius in (0, RADIUS)]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("name", choices=NETWORKS)
    parser.add_argument("data", help="an .npz of images; those called test are reported on")
    parser.add_argument("out", type=Path)
    for option in ("--size", "--batch"):
        parser.add_argument(option, type=int, required=True)
    for option in ("--seconds", "--rate", "--temperature"):
        parser.add_argument(option, type=float, required=True)
    options = parser.parse_args()
    data = {name: torch.from_numpy(part) for name, part in np.load(options.data).items()}
    x, x_test = (data[name].permute(0, 3, 1, 2) / 255 for name in ("x_train", "x_test"))
    y, y_test = (data[name].long().ravel() for name in ("y_train", "y_test"))
    centre = x.mean((0, 2, 3), keepdim=True)
    x, x_test = x - centre, x_test - centre

    torch.manual_seed(0)
    model = NETWORKS[options.name](options.size)
    optimizer = torch.optim.Adam(model.parameters())
    curve, spent, seen = [], 0.0, 0
    while spent < options.seconds:
        for rows in torch.randperm(len(x)).split(options.batch):
            start, progress = time.process_time(), spent / options.seconds
            optimizer.param_groups[0]["lr"] = options.rate * min(20 * progress, 1 - progress)
            images = x[rows].flip(3) if torch.rand(()) < 0.5 else x[rows]
            # Both papers' loss: cross-entropy, with the true class held back by a margin.
            logits = model(images) - 2**0.5 * RADIUS * nn.functional.one_hot(y[rows], 10)
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits / options.temperature, y[rows]).backward()
            optimizer.step()
            spent, seen = spent + time.process_time() - start, seen + len(rows)
            if spent >= options.seconds * (len(curve) + 1) / CHECKS:
                curve.append([spent, seen / len(x), *accuracies(model, x_test, y_test)])
            if spent >= options.seconds:
                break
    options.out.write_text(json.dumps(curve))


if __name__ == "__main__":
    main()
