"""Image files as Pillow reads them: their sizes, and the formats that TensorFlow cannot decode."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from pathlib import Path

import PIL.ExifTags
import PIL.Image
import PIL.ImageOps

from crn_keras.data import limits

ImageFile = Path | str | bytes
_PNG_MODES = ("1", "L", "LA", "I;16", "I;16B", "P", "RGB", "RGBA")


def contents_of(image: ImageFile) -> bytes:
    return image if isinstance(image, bytes) else Path(image).read_bytes()


def shape_of(image: ImageFile) -> tuple[int, int, int]:
    """Return the upright height and width and the number of colours, from the header."""
    with _opened(image) as file:
        # A PNG's own method would decode the pixels.
        is_turned = PIL.Image.Image.getexif(file).get(PIL.ExifTags.Base.Orientation) in range(5, 9)
        width, height = file.size[:: -1 if is_turned and file.format != "TIFF" else 1]
        return height, width, 1 if PIL.Image.getmodebase(file.mode) == "L" else 3


def as_png(image: ImageFile) -> bytes:
    """Return the first frame, upright."""
    with _opened(image) as file:
        if file.mode in ("I", "F"):
            raise ValueError(f"Cannot tell white in {described(image)}. Save it in 8 or 16 bits.")
        upright, png = PIL.ImageOps.exif_transpose(file), io.BytesIO()
        upright = upright if upright.mode in _PNG_MODES else upright.convert("RGBA")
        upright.save(png, "PNG", compress_level=1, icc_profile=None)
    return png.getvalue()


@contextlib.contextmanager
def _opened(image: ImageFile) -> Iterator[PIL.Image.Image]:
    too_large = f"Cannot take {described(image)}: the limit is {limits.MAX_PIXELS:,} pixels."
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            PIL.Image.open(io.BytesIO(image) if isinstance(image, bytes) else image) as file,
        ):
            if file.height * file.width > limits.MAX_PIXELS:
                raise ValueError(too_large)
            yield file
    except PIL.Image.DecompressionBombError:
        raise ValueError(too_large) from None
    except OSError, SyntaxError:
        raise ValueError(f"Cannot decode {described(image)}.") from None


def described(image: ImageFile) -> str:
    return f"an image of {len(image)} bytes" if isinstance(image, bytes) else f"the image '{image}'"
