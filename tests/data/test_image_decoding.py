"""The graph sees the picture that a viewer shows. Pillow stands for the viewer."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from crn_keras import data
from crn_keras.data.encoders import ImageEncoder

COLOURS = np.random.default_rng(0).integers(256, size=(3, 4, 4), dtype=np.uint8)
PICTURE = Image.fromarray(COLOURS.repeat(8, axis=0).repeat(8, axis=1))
OPAQUE = PICTURE.convert("RGB")
DEEP = Image.fromarray(np.arange(24 * 32, dtype=np.uint16).reshape(24, 32) * 85)
ENCODER = ImageEncoder((24, 32, 3))


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def turned(orientation, kind, endian):
    exif = Image.Exif()
    exif.endian, exif[271], exif[274] = endian, "A camera", orientation
    stored = OPAQUE.transpose(Image.Transpose.TRANSPOSE) if orientation > 4 else OPAQUE
    return saved(stored, kind, exif=exif, quality=100, subsampling=0, lossless=True)


def viewed(file):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    if image.mode == "I;16":
        return np.dstack([np.asarray(image) / 65535] * 3)
    white = Image.new("RGBA", image.size, "white")
    return np.asarray(Image.alpha_composite(white, image.convert("RGBA")))[..., :3] / 255


IN_THE_GRAPH = {
    **{
        f"{kind} turned {orientation}": turned(orientation, kind, "<>"[orientation % 2])
        for kind in ("JPEG", "PNG", "WEBP")
        for orientation in range(1, 9)
    },
    "alpha": saved(PICTURE, "PNG"),
    "grey alpha": saved(PICTURE.convert("LA"), "PNG"),
    "WebP alpha": saved(PICTURE, "WEBP", lossless=True),
    "lossy WebP": saved(OPAQUE, "WEBP"),
    "palette": saved(OPAQUE.quantize(12), "PNG"),
    "palette alpha": saved(PICTURE.quantize(12), "PNG"),
    "colour key": saved(OPAQUE, "PNG", transparency=tuple(COLOURS[0, 0, :3].tolist())),
    "one bit": saved(OPAQUE.convert("1"), "PNG"),
    "16 bits": saved(DEEP, "PNG"),
    "CMYK": saved(OPAQUE.convert("CMYK"), "JPEG", quality=100),
    "palette BMP": saved(OPAQUE.quantize(12), "BMP"),
    "grey BMP": saved(OPAQUE.convert("L"), "BMP"),
    "32-bit BMP": saved(PICTURE, "BMP"),
    "transparent GIF": saved(OPAQUE.quantize(12), "GIF", transparency=2, comment="A note"),
    "animated GIF": saved(OPAQUE, "GIF", save_all=True, append_images=[OPAQUE.rotate(9)], loop=0),
}
BY_PILLOW = {
    "TIFF": saved(PICTURE, "TIFF"),
    "turned TIFF": saved(OPAQUE, "TIFF", tiffinfo={274: 3}),
    "16-bit TIFF": saved(DEEP, "TIFF"),
    "one-bit BMP": saved(OPAQUE.convert("1"), "BMP"),
    "animated WebP": saved(OPAQUE, "WEBP", save_all=True, append_images=[OPAQUE.rotate(9)]),
}


def assert_as_viewed(files, pixels):
    errors = {
        name: 255 * np.abs(found - viewed(file)).max()
        for (name, file), found in zip(files.items(), pixels, strict=True)
    }
    # TensorFlow's JPEG decoder is quicker and less exact.
    allowed = {name: 12 if "JPEG" in name or name == "CMYK" else 1 for name in files}
    allowed |= {name: 0.01 for name in files if "16" in name}
    assert {name: error for name, error in errors.items() if not error <= allowed[name]} == {}


def test_the_graph_alone_gives_what_a_viewer_shows():
    assert_as_viewed(IN_THE_GRAPH, ENCODER.call(np.array([*IN_THE_GRAPH.values()], object)).numpy())


def test_other_formats_are_converted_for_it():
    files = [*BY_PILLOW.values()]
    assert np.isnan(ENCODER.call(np.array(files, object))).all()
    assert_as_viewed(BY_PILLOW, ENCODER.features(files))


def test_the_size_is_that_of_the_upright_picture():
    files = np.array([turned(6, "JPEG", "<"), turned(1, "PNG", "<")], object)
    assert data.encoder_for(files).shape == (24, 32, 3)


def test_a_small_file_of_too_many_pixels_is_never_decoded():
    def chunk(kind, body):
        return struct.pack(f">I4s{len(body)}sI", len(body), kind, body, zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">2I5B", 12_000, 12_000, 1, 0, 0, 0, 0))
    rows = chunk(b"IDAT", zlib.compress(bytes(12_000 * 1501)))
    bomb = b"\x89PNG\r\n\x1a\n" + header + rows + chunk(b"IEND", b"")
    assert np.isnan(ENCODER.call(np.array([bomb], object))).all()
    with pytest.raises(ValueError, match="limit is 100,000,000 pixels"):
        ENCODER.features([bomb])
