"""Polling with a timeout."""

import time
from collections.abc import Callable


def wait_until(condition: Callable[[], object], description: str, timeout: float = 300) -> None:
    """Poll `condition` until it is true. After `timeout` seconds, raise a `TimeoutError` that names `description`."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Timed out after {timeout:g} s waiting for {description}.")
        time.sleep(0.02)
