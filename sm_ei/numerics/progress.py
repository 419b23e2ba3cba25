"""One tqdm progress bar for a long call, in a terminal or a notebook.

The outermost call owns the bar. Each iteration of a ``counted`` loop refreshes it.
"""

import functools
import multiprocessing
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

lazy from tqdm import tqdm

# In seconds: before the bar appears, between refreshes, and before a loop's count is displayed.
_DELAY, _REFRESH_INTERVAL, _MIN_LOOP_DURATION = 3.0, 0.2, 1.0
_ELAPSED_FORMAT = "{desc}: working [{elapsed}]"
_COUNT_FORMAT = "{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}{postfix}]"


type _OptionalBar = tqdm | None  # an alias is lazy, so the dataclass below does not import tqdm


@dataclass(eq=False)
class _Loop:
    total: int
    completed: int = 0
    start_time: float = field(default_factory=time.monotonic)


@dataclass
class _Progress:
    """The bar of the current call, if it has one, and its running loops, outermost first."""

    bar: _OptionalBar
    loops: list[_Loop] = field(default_factory=list)


_CURRENT: ContextVar[_Progress | None] = ContextVar("progress", default=None)


def _is_interactive() -> bool:
    """Return whether this is the main thread and process of a terminal or a notebook."""
    if threading.current_thread() is not threading.main_thread():
        return False
    if multiprocessing.current_process().name != "MainProcess":
        return False
    notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return notebook or getattr(sys.stderr, "isatty", bool)()


def _update_bar(bar: tqdm, loop: _Loop) -> None:
    """Display the count of ``loop``, or only the elapsed time if the loop is short so far."""
    duration = time.monotonic() - loop.start_time
    if not bar.leave and duration < _MIN_LOOP_DURATION:
        bar.bar_format = _ELAPSED_FORMAT
        bar.update(0)
        return
    bar.bar_format, bar.total, bar.postfix = _COUNT_FORMAT, loop.total, None
    if 0 < loop.completed < loop.total:
        remaining = duration * (loop.total / loop.completed - 1)
        bar.postfix = f"{tqdm.format_interval(remaining)} left in this step"
    bar.update(loop.completed - bar.n)


@contextmanager
def show_progress(label: str, show: bool | None = None) -> Generator[None]:
    """Own the progress bar for the duration of a call, unless an outer call does.

    With ``show=True`` the bar appears at once and is left on screen. ``show=False`` disables it.
    """
    if _CURRENT.get() is not None:
        yield
        return
    bar = None
    if show or (show is None and _is_interactive()):
        bar = tqdm(
            desc=label,
            bar_format=_ELAPSED_FORMAT,
            delay=0 if show else _DELAY,
            leave=bool(show),
            mininterval=_REFRESH_INTERVAL,
            miniters=0,
            dynamic_ncols=True,
        )
    token = _CURRENT.set(_Progress(bar))
    try:
        yield
    finally:
        _CURRENT.reset(token)
        if bar is not None:
            bar.close()


def with_progress[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a long-running public function with a progress bar that bears its name."""

    @functools.wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        with show_progress(getattr(function, "__name__", "")):
            return function(*arguments, **options)

    return call


def count_progress[T](items: Iterable[T], total: int) -> Iterator[T]:
    """Yield ``items``, and count each as completed when the next is requested."""
    progress = _CURRENT.get()
    if progress is None or progress.bar is None:
        yield from items
        return
    loop = _Loop(total)
    progress.loops.append(loop)
    try:
        for item in items:
            yield item
            loop.completed += 1
            _update_bar(progress.bar, progress.loops[0])
    finally:
        progress.loops.remove(loop)
