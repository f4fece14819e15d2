"""What an image file's header says, read in a graph. No bytes can make these steps fail."""

from typing import NamedTuple

import numpy as np

from crn_keras.data import limits
from crn_keras.runtime.backend import Tensor

_EXIF = r"^\C*?(?:Exif\x00\x00|eXIf|EXIF\C{4})(?:II\*\x00|MM\x00\*)"
_ORIENTATION_TAG, _MOST_TAGS = 0x0112, 128
# Of red, green, blue and alpha, in the one order that the decoder assumes.
_BMP_MASKS = bytes.fromhex("0000ff00 00ff0000 ff000000 000000ff")
_MOST_GIF_BLOCKS = 2**16


class Headers(NamedTuple):
    """One entry for each image.

    Attributes:
        is_safe: Whether it may reach TensorFlow's decoder. An animated WebP aborts some servers.
        is_rich_png: Whether it has 16 bits or a transparent colour, which are dropped by default.
        orientation: EXIF's, from 1 to 8.
    """

    is_safe: Tensor
    is_jpeg: Tensor
    is_gif: Tensor
    is_opaque_bmp: Tensor
    is_rich_png: Tensor
    orientation: Tensor


def read_headers(files: Tensor) -> Headers:
    """A JPEG's or a GIF's size is not near its start, and is left for the caller to check."""
    import tensorflow as tf

    head = bytes_at(files, 0, 70)

    def has(start: int, text: bytes) -> Tensor:
        return tf.reduce_all(head[:, start : start + len(text)] == list(text), axis=1)

    def number(start: int, length: int, is_big_endian: bool = False) -> Tensor:
        return as_number(head[:, start : start + length], is_big_endian)

    def fits(width: Tensor, height: Tensor) -> Tensor:
        area = tf.cast(width, tf.float64) * tf.cast(height, tf.float64)
        return (area > 0) & (area <= limits.MAX_PIXELS)

    is_png = has(0, b"\x89PNG\r\n\x1a\n") & has(12, b"IHDR")
    is_png &= fits(number(16, 4, True), number(20, 4, True))
    # A negative height means that the top row comes first.
    rows = tf.minimum(number(22, 4), 2**32 - number(22, 4))
    is_plain = has(30, bytes(4)) & (has(28, b"\x08\0") | has(28, b"\x18\0") | has(28, b"\x20\0"))
    has_masks = has(28, b"\x20\0\x03\0\0\0") & has(54, _BMP_MASKS[:12])
    is_bmp = has(0, b"BM") & (number(14, 4) >= 40) & fits(number(18, 4), rows)
    is_bmp &= is_plain | has_masks
    has_alpha = has_masks & has(54, _BMP_MASKS) & (number(14, 4) > 52)
    sides, side = number(21, 4), 2**14
    is_webp = has(12, b"VP8 ") & fits(number(26, 2) % side, number(28, 2) % side)
    is_webp |= has(12, b"VP8L") & fits(sides % side + 1, sides // side % side + 1)
    is_still = number(20, 1) // 2 % 2 == 0
    is_webp |= has(12, b"VP8X") & is_still & fits(number(24, 3) + 1, number(27, 3) + 1)
    is_webp &= has(0, b"RIFF") & has(8, b"WEBP")
    is_jpeg, is_gif = has(0, b"\xff\xd8\xff"), has(0, b"GIF8")
    start = tf.strings.substr(files, 0, 2**16)
    is_rich = has(24, b"\x10") | tf.strings.regex_full_match(start, r"\C*tRNS\C*")
    is_safe = is_png | is_bmp | is_webp | is_jpeg | is_gif
    kinds = is_jpeg, is_gif, is_bmp & ~has_alpha, is_png & is_rich
    return Headers(is_safe, *kinds, _orientation(files))


def _orientation(files: Tensor) -> Tensor:
    """JPEG, PNG and WebP each embed EXIF as a TIFF header and a list of tags."""
    import tensorflow as tf

    rest = tf.strings.regex_replace(files, _EXIF, "", replace_global=False)
    skipped = tf.cast(tf.strings.length(files) - tf.strings.length(rest), tf.int64)
    start = tf.maximum(skipped - 4, 0)
    header = bytes_at(files, start, 8)
    is_big_endian = header[:, :1] == ord("M")

    def numbers(parts: Tensor) -> Tensor:
        return tf.where(is_big_endian, as_number(parts, True), as_number(parts, False))

    listed = bytes_at(files, start + numbers(header[:, None, 4:])[:, 0], 2 + 12 * _MOST_TAGS)
    tags = tf.reshape(listed[:, 2:], (-1, _MOST_TAGS, 12))
    is_it = (numbers(tags[..., :2]) == _ORIENTATION_TAG) & (skipped > 0)[:, None]
    is_it &= numbers(listed[:, None, :2]) > np.arange(_MOST_TAGS)
    found = tf.reduce_max(tf.cast(is_it, tf.int64) * numbers(tags[..., 8:10]), axis=1)
    return tf.where((found >= 1) & (found <= 8), found, np.int64(1))


def first_gif_frame(file: Tensor) -> tuple[Tensor, Tensor]:
    """Return a GIF of that frame alone, with white for its transparent colour, and its pixels.

    The decoder would unpack every frame, however many, and make that colour black.
    """
    import tensorflow as tf

    data = tf.pad(tf.io.decode_raw(file, tf.uint8), [(0, 1)])

    def at(place: Tensor) -> Tensor:
        return tf.cast(tf.gather(data, tf.minimum(place, tf.size(data) - 1)), tf.int32)

    def palette_bytes(flags: Tensor) -> Tensor:
        return flags // 128 * 3 * 2 ** (flags % 8 + 1)

    def after_blocks(place: Tensor) -> Tensor:
        steps = (lambda p: at(p) > 0), (lambda p: [p + at(p) + 1])
        return tf.while_loop(*steps, [place], maximum_iterations=_MOST_GIF_BLOCKS)[0] + 1

    def after_extension(place: Tensor, clear: Tensor) -> tuple[Tensor, Tensor]:
        names_it = (at(place + 1) == 0xF9) & (at(place + 3) % 2 == 1)
        return after_blocks(place + 2), tf.where(names_it, at(place + 6), clear)

    def piece(start: Tensor, stop: Tensor) -> Tensor:
        return tf.strings.substr(file, tf.minimum(start, tf.strings.length(file)), stop - start)

    def palette(start: Tensor, stop: Tensor) -> Tensor:
        place = start + 3 * clear
        whitened = piece(start, place) + b"\xff\xff\xff" + piece(place + 3, stop)
        return tf.where((clear >= 0) & (place < stop), whitened, piece(start, stop))

    extensions = 13 + palette_bytes(at(10))
    frame, clear = tf.while_loop(
        lambda place, _: at(place) == 0x21, after_extension, (extensions, -1), maximum_iterations=64
    )
    pixels = frame + 10 + palette_bytes(at(frame + 9))
    parts = [piece(0, 13), palette(13, extensions), piece(frame, frame + 10)]
    parts += [palette(frame + 10, pixels), piece(pixels, after_blocks(pixels + 1)), ";"]
    sides = tf.stack([6, 8, frame + 5, frame + 7])
    sizes = tf.cast(tf.reshape(at(sides) + 256 * at(sides + 1), (2, 2)), tf.int64)
    is_frame = at(frame) == 0x2C
    return tf.where(is_frame, tf.strings.join(parts), ""), tf.reduce_prod(tf.reduce_max(sizes, 0))


def bytes_at(files: Tensor, start: Tensor, length: int) -> Tensor:
    """Return a row of integers for each file, with zeros beyond its end."""
    import tensorflow as tf

    start = tf.minimum(tf.cast(start, tf.int64), tf.cast(tf.strings.length(files), tf.int64))
    pieces = tf.strings.substr(files, start, tf.zeros_like(start) + length)
    return tf.cast(tf.io.decode_raw(pieces, tf.uint8, fixed_length=length), tf.int64)


def as_number(parts: Tensor, is_big_endian: bool) -> Tensor:
    """Join the bytes along the last axis."""
    import tensorflow as tf

    weights = 256 ** np.arange(parts.shape[-1])
    return tf.reduce_sum(parts * (weights[::-1] if is_big_endian else weights), axis=-1)
