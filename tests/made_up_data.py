"""Small data sets in the layouts of the papers' real ones."""

import numpy as np
import PIL.Image
import scipy.io.wavfile


def mit67_tree(folder):
    """Write three scenes of a colour each, with 8 training, 2 test and 1 unlisted image."""
    random, lists = np.random.default_rng(0), {"TrainImages.txt": [], "TestImages.txt": []}
    for channel, scene in enumerate(["airport_inside", "bakery", "winecellar"]):
        (folder / "Images" / scene).mkdir(parents=True)
        for number in range(11):
            pixels = random.integers(60, size=(20 + number, 30, 3), dtype=np.uint8)
            pixels[..., channel] += 180
            PIL.Image.fromarray(pixels).save(folder / "Images" / scene / f"{number}.jpg")
        lists["TrainImages.txt"] += [f"{scene}/{number}.jpg" for number in range(8)]
        lists["TestImages.txt"] += [f"{scene}/{number}.jpg" for number in (8, 9)]
    for name, lines in lists.items():
        (folder / name).write_text("\n".join(lines))
    return folder


def recordings(folder):
    """Write eight rising tones for the digit 0, and eight falling ones for 1."""
    folder.mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    for digit, pitches in enumerate([(300, 3000), (3000, 300)]):
        tone = np.sin(2 * np.pi * np.cumsum(np.linspace(*pitches, 2400)) / 8000)
        for index in range(8):
            samples = 9000 * tone + 300 * random.standard_normal(len(tone))
            scipy.io.wavfile.write(folder / f"{digit}_ann_{index}.wav", 8000, samples.astype("i2"))
    return folder


def stripes(folder, name, rows=90):
    """Write `NAME.npz`: colour images with upright, lying or slanted stripes, under noise."""
    y, (down, across) = np.arange(rows + 30) % 3, np.indices((12, 12))
    patterns = np.stack([across, down, across + down]) % 4 < 2
    x = np.random.default_rng(0).integers(150, size=(len(y), 12, 12, 3), dtype=np.uint8)
    x += patterns[y, ..., None] * np.uint8(100)
    np.savez(folder / f"{name}.npz", x_train=x[30:], y_train=y[30:], x_test=x[:30], y_test=y[:30])
    return folder
