"""Blockwise evaluation, threading and random streams. No result depends on the thread count."""

import ctypes
import enum
import os
import platform
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ContextDecorator
from dataclasses import fields
from functools import cache, partial
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from sm_ei.numerics import Array
from sm_ei.numerics.progress import count_progress

BLOCK_ELEMENTS = 2**15
# With fewer blocks, starting the threads costs more than it saves.
_MIN_THREADED_BLOCKS = 8
_MAX_PENDING_BLOCKS = 256
# NumPy copies a broadcast operand unless its rows are longer than the buffer. With rows of draws,
# this size makes such operations about 1.5 times as fast as the default does.
_UFUNC_BUFFER_SIZE = 240
# The parameters of mallopt(3).
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class Stream(enum.IntEnum):
    """The purpose of a random stream. Its value is part of the stream's spawn key."""

    PARAMETERS = 0
    RESAMPLING = 1
    UNITS = 2
    PREDICTION = 3
    DIAGNOSTICS = 4
    RESIDUALS = 5
    MIXTURE = 6
    CONTEXT = 7
    REGIONS = 8
    SURVEYS = 9


class _SerialBlas(ContextDecorator):
    """Limits BLAS to one thread. Its threads slow small products and change the last bit of sums."""

    def __init__(self) -> None:
        self._lock, self._depth = threading.Lock(), 0
        self._controller: ThreadpoolController | None = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._depth:
                self._controller = self._controller or ThreadpoolController()
                self._limit = self._controller.limit(limits=1, user_api="blas")
            self._depth += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._depth -= 1
            if not self._depth:
                self._limit.restore_original_limits()


serial_blas = _SerialBlas()


def as_seed(rng: Any) -> int:
    """Return ``rng`` if it is an integer, a seed drawn from it, or a random seed for None."""
    if isinstance(rng, int | np.integer) and rng >= 0:
        return int(rng)
    if isinstance(rng, np.random.RandomState):
        return int(rng.randint(2**31))
    try:
        return int(np.random.default_rng(rng).integers(2**53))
    except TypeError, ValueError:
        raise ValueError(
            f"rng must be a whole number from 0 up, a numpy Generator or None, not {rng!r}."
        ) from None


def create_generator(seed: int, *key: int) -> np.random.Generator:
    """Return the independent random stream of ``seed`` with spawn key ``key``."""
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=key)))


def split_into_blocks(length: int, item_size: int, elements: int = BLOCK_ELEMENTS) -> list[slice]:
    """Split ``length`` items of ``item_size`` elements into blocks of about ``elements``."""
    _retain_freed_memory()
    step = max(1, elements // max(1, item_size))
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def map_blocks[T](function: Callable[[slice], T], blocks: Sequence[slice]) -> Iterator[T]:
    """Yield ``function(block)`` for each block in order, using threads for many blocks."""
    results = _map_in_threads(partial(_call_with_small_buffer, function), blocks)
    return count_progress(results, len(blocks))


def _call_with_small_buffer[T](function: Callable[[slice], T], block: slice) -> T:
    with np.errstate():  # it restores the buffer size
        np.setbufsize(_UFUNC_BUFFER_SIZE)
        return function(block)


def _map_in_threads[T](function: Callable[[slice], T], blocks: Sequence[slice]) -> Iterator[T]:
    thread_count = _get_thread_count() if len(blocks) >= _MIN_THREADED_BLOCKS else 1
    if thread_count == 1:
        yield from map(function, blocks)
        return
    with serial_blas, ThreadPoolExecutor(thread_count) as pool:
        for start in range(0, len(blocks), _MAX_PENDING_BLOCKS):  # bounds the memory use
            yield from pool.map(function, blocks[start : start + _MAX_PENDING_BLOCKS])


def evaluate_in_blocks(method: Callable[..., Array], instance: Any, *arrays: Any) -> Array:
    """Evaluate ``method(instance, *arrays)`` in blocks of units.

    ``instance`` is a dataclass. Its arrays, ``arrays`` and the result have the units on axis 0.
    """
    length = next(len(value) for value in vars(instance).values() if isinstance(value, np.ndarray))

    def evaluate_block(units: slice) -> Array:
        def slice_units(value: Any) -> Any:
            return value[units] if np.ndim(value) else value

        parts = (slice_units(getattr(instance, field.name)) for field in fields(instance))
        return method(type(instance)(*parts), *map(slice_units, arrays))

    return np.concatenate(
        list(map_blocks(evaluate_block, split_into_blocks(length, 4) or [slice(0)]))
    )


@cache
def _retain_freed_memory() -> None:
    """Make glibc reuse the memory of temporary arrays, for the rest of the process.

    Otherwise each block's temporaries are returned to the system and faulted in again, and fits take
    2.5 times as long. These are the limits to which glibc raises the thresholds by itself after freeing
    a large array, except where MALLOC_TRIM_THRESHOLD_ is set, as it is on Dask's workers.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)


def select_rows(table: Array, mask: Array) -> Array:
    """Return ``table[mask]`` in column-major order, in which arithmetic on columns is faster."""
    return table.T.compress(mask, axis=1).T


def select_midpoints(stride: int) -> slice:
    """Return a slice that selects the middle item of each run of ``stride`` items."""
    return slice(stride // 2, None, stride)


def _get_thread_count() -> int:
    """Return up to 4: 1 in a worker thread, or with OMP_NUM_THREADS=1 as joblib sets it."""
    if threading.current_thread() is not threading.main_thread():
        return 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(4, int(limit) if limit.isdigit() else os.process_cpu_count() or 1))
