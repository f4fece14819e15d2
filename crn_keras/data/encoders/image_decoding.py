"""Image files to the pixels that a viewer shows, in a graph: upright, and on white."""

import functools
from collections.abc import Callable

from crn_keras.data import limits
from crn_keras.data.encoders.image_headers import (
    Headers,
    as_number,
    bytes_at,
    first_gif_frame,
    read_headers,
)
from crn_keras.runtime.backend import Tensor

Shape = tuple[int, ...]


def decoded(files: Tensor, shape: Shape) -> tuple[Tensor, Tensor]:
    """Return pixels/255 of that shape, and which files could be decoded."""
    import tensorflow as tf

    count = tf.shape(files)[0]
    # Only a dataset can survive a failed op, so one bad image fails no other client's request.
    images = (
        tf.data.Dataset.from_tensor_slices((tf.range(count), files, read_headers(files)))
        .map(lambda position, file, header: (position, _upright(file, header, shape)))
        .ignore_errors()
    )
    filler = tf.data.Dataset.from_tensors((count, tf.zeros(shape)))
    positions, pixels = (
        images.concatenate(filler).batch(tf.cast(count + 1, tf.int64)).get_single_element()
    )
    place = tf.math.unsorted_segment_sum
    readable = place(tf.ones_like(positions), positions, count + 1) > 0
    return place(pixels, positions, count + 1)[:-1], readable[:-1]


@functools.cache
def compiled_decoder(shape: Shape) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """Return `decoded` for any number of files. Tracing it takes a second, so that is done once."""
    import tensorflow as tf

    files = tf.TensorSpec([None], tf.string)
    return tf.function(lambda each: decoded(each, shape), [files], autograph=False)


def resized(images: Tensor, size: Tensor, channels: int) -> Tensor:
    """Take a batch of grey or colour pixels from 0 to 255, perhaps with alpha. Return them /255."""
    import tensorflow as tf

    def on_white() -> Tensor:
        values = tf.cast(images, tf.float32)
        return resize(255 + (values[..., :-1] - 255) * (values[..., -1:] / 255))

    def resize(values: Tensor) -> Tensor:
        return tf.image.resize(values, size, "bicubic", antialias=True)

    small = tf.cond(tf.shape(images)[3] % 2 == 0, on_white, lambda: resize(images))
    colours = tf.where(tf.shape(small)[3] == 3, [0, 1, 2], 0)
    small = tf.clip_by_value(tf.gather(small, colours, axis=3) / 255, 0.0, 1.0)
    return tf.reduce_mean(small, axis=3, keepdims=True) if channels == 1 else small


def _upright(file: Tensor, header: Headers, shape: Shape) -> Tensor:
    """It is turned after resizing, when there are fewer pixels to move."""
    import tensorflow as tf

    file, turn = _if_safe(file, header), header.orientation - 1
    is_transposed = turn >= 4
    size = tf.where(is_transposed, shape[1::-1], shape[:2])

    def small(pixels: Tensor) -> Tensor:
        return resized(tf.ensure_shape(pixels, [None] * 3)[None], size, shape[2])[0]

    image = tf.switch_case(
        tf.cast(header.is_rich_png, tf.int32) + 2 * tf.cast(header.is_opaque_bmp, tf.int32),
        [
            lambda: small(tf.io.decode_image(file, expand_animations=False)),
            lambda: small(tf.cast(tf.io.decode_png(file, 4, tf.uint16), tf.float32) / 257),
            lambda: small(_bitmap(file)),
        ],
    )
    image = tf.cond(is_transposed, lambda: tf.transpose(image, (1, 0, 2)), lambda: image)
    reversed_axes = tf.stack([turn % 4 >= 2, (turn + 1) % 4 >= 2])
    return tf.ensure_shape(tf.reverse(image, tf.where(reversed_axes)[:, 0]), shape)


def _if_safe(file: Tensor, header: Headers) -> Tensor:
    """Return what the decoder may have. It fails cleanly on no bytes at all."""
    import tensorflow as tf

    checked, pixels = tf.switch_case(
        tf.cast(header.is_jpeg, tf.int32) + 2 * tf.cast(header.is_gif, tf.int32),
        [
            lambda: (file, tf.ones([], tf.int64)),
            lambda: (file, tf.reduce_prod(tf.io.extract_jpeg_shape(file, tf.int64)[:2])),
            lambda: first_gif_frame(file),
        ],
    )
    return tf.where(header.is_safe & (pixels > 0) & (pixels <= limits.MAX_PIXELS), checked, "")


def _bitmap(file: Tensor) -> Tensor:
    """The decoder gives a palette's indices as grey, and a fourth byte that is not alpha."""
    import tensorflow as tf

    pixels = tf.io.decode_bmp(file)
    start = 14 + as_number(bytes_at(file[None], 14, 4), is_big_endian=False)
    palette = tf.cast(tf.reshape(bytes_at(file[None], start, 1024), (256, 4))[:, 2::-1], tf.uint8)
    return tf.cond(
        tf.shape(pixels)[2] == 1,
        lambda: tf.gather(palette, tf.cast(pixels[..., 0], tf.int32)),
        lambda: pixels[..., :3],
    )
