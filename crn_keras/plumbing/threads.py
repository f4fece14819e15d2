"""Work that goes on beside the caller's."""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import ThreadpoolController

# The BLAS has one limit for the whole process, so callers take turns to change it.
_LIMITING = threading.Lock()


def read_ahead[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Yield the items, none of which is None, while another thread gets the next."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item


def map_on_cores[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """Give each item one of the BLAS's cores. On small matrices that beats sharing them all."""
    if not items:
        return []
    with _LIMITING:
        cores = min((library["num_threads"] for library in _blas().info()), default=1)
        with _blas().limit(limits=1), ThreadPoolExecutor(cores) as threads:
            return list(threads.map(function, items))


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
