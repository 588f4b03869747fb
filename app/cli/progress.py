"""A progress line on standard error, shown only if that is a terminal."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def show_progress(first_stage: str) -> Iterator[Callable[[str], None]]:
    """Show `first_stage` with the elapsed time, and yield a function that sets the stage name."""
    from tqdm import tqdm

    finished = threading.Event()
    with tqdm(desc=first_stage, bar_format="{elapsed} {desc}", disable=None, leave=False) as progress_line:

        def refresh_periodically() -> None:
            while not finished.wait(1):
                progress_line.refresh()

        refresh_thread = threading.Thread(target=refresh_periodically)
        refresh_thread.start()
        try:
            yield progress_line.set_description_str
        finally:
            finished.set()
            refresh_thread.join()
