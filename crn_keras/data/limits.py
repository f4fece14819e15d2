"""The largest inputs that are accepted, and the size from which they are streamed."""

STREAMED_FROM_BYTES = 2**28
# These two apply to the sources that cannot be streamed.
MAX_FILE_BYTES = 8 * 2**30
MAX_VALUES = 2**31
MAX_COLUMNS = 20_000
MAX_CLASSES = 2_000


def refuse_above(limit: int, count: int, what: str) -> None:
    if count > limit:
        raise ValueError(f"The data have {count:,} {what}; the limit is {limit:,}.")
