"""A progress bar that appears only once work has proved long."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic

QUIET_SECONDS = 2.0


@contextmanager
def progress(description: str, total: int | None, enabled: bool) -> Iterator[Callable[..., None]]:
    """Yield a function to call after each piece of work, with the piece's size."""
    start, done, bar = monotonic(), 0, None

    def advance(size: int = 1) -> None:
        nonlocal done, bar
        done += size
        if enabled and bar is None and monotonic() - start >= QUIET_SECONDS:
            from rich.console import Console
            from rich.progress import Progress

            bar = stack.enter_context(Progress(console=Console(stderr=True), redirect_stdout=False))
            bar.add_task(description, total=total)
        if bar is not None:
            bar.update(bar.task_ids[0], completed=done)

    with ExitStack() as stack:
        yield advance
        if bar is not None:
            bar.update(bar.task_ids[0], total=done)
