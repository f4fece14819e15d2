"""The largest inputs that are accepted, and the size from which they are streamed."""

STREAMED_FROM_BYTES = 2**28
MAX_COLUMNS = 20_000
MAX_CLASSES = 2_000
MAX_PIXELS = 100_000_000

# These apply to the sources that cannot be streamed.
MAX_FILE_BYTES = 8 * 2**30
MAX_VALUES = 2**31
MAX_INDEX = 2**22
MAX_SPARSE_CELLS = 2**29
MAX_WORKBOOK_BYTES = 2**31
MAX_SHEET_CELLS = 50_000_000

# Tables shrink by 3 to 30 times, and those of little but zeros by 100.
MAX_UNPACKING, _HARMLESS_BYTES = 200, 2**27


def refuse_above(limit: int, count: int, what: str) -> None:
    if count > limit:
        raise ValueError(f"The data have {count:,} {what}; the limit is {limit:,}.")


def refuse_bomb(packed: int, unpacked: int) -> None:
    if unpacked > max(_HARMLESS_BYTES, MAX_UNPACKING * packed):
        raise ValueError(
            f"its {packed:,} bytes unpack to {unpacked:,} or more; the limit is {MAX_UNPACKING} "
            "times as many"
        )
