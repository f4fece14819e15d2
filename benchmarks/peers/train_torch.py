"""Train the benchmark's network with deel-torchlip or orthogonium."""

import math
import time

import torch
from protocol import BATCH_SIZE, WIDTHS, read_task, write_result


def layer_types(name):
    if name == "deel-torchlip":
        from deel import torchlip

        return torchlip.SpectralLinear, torchlip.GroupSort2, torchlip.FrobeniusLinear
    from orthogonium import layers

    return layers.OrthoLinear, layers.MaxMin, layers.UnitNormLinear


def main():
    settings, data = read_task()
    torch.manual_seed(0)
    hidden, activation, head = layer_types(settings.name)
    model = torch.nn.Sequential(
        hidden(*WIDTHS[0:2]), activation(), hidden(*WIDTHS[1:3]), activation(), head(*WIDTHS[2:4])
    )
    x, y = torch.from_numpy(data["x_train"]), torch.from_numpy(data["y_train"]).long()
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    steps = settings.epochs * math.ceil(len(x) / BATCH_SIZE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)

    start = time.perf_counter()
    for _ in range(settings.epochs):
        for rows in torch.randperm(len(x)).split(BATCH_SIZE):
            optimizer.zero_grad()
            logits = settings.setting * model(x[rows])
            torch.nn.functional.cross_entropy(logits, y[rows]).backward()
            optimizer.step()
            schedule.step()
    seconds = time.perf_counter() - start

    with torch.no_grad():
        scores = model.eval()(torch.from_numpy(data["x_test"])).numpy()
        kernels = [layer.weight.detach().numpy().T for layer in model[::2]]
    write_result(settings, seconds, scores, kernels)


if __name__ == "__main__":
    main()
