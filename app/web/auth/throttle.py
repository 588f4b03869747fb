"""Rate limiting of sign-in attempts."""

import threading
import time
from dataclasses import dataclass

WINDOW_SECONDS = 300
MAX_FAILURES_PER_PAIR, MAX_FAILURES_PER_KEY = 5, 20


@dataclass(frozen=True)
class _Attempt:
    name: str
    address: str
    timestamp: float


class Throttle:
    """Counts an attempt as failed until it succeeds, so that concurrent attempts cannot bypass the limit."""

    def __init__(self) -> None:
        self._failures: list[_Attempt] = []
        self._trusted_pairs: set[tuple[str, str]] = set()
        self._lock = threading.Lock()

    def record_attempt(self, name: str, address: str) -> float:
        """Record an attempt for `name` from `address`. Return 0 if it is allowed, or the seconds to wait."""
        now = time.monotonic()
        with self._lock:
            self._failures = [failure for failure in self._failures if failure.timestamp > now - WINDOW_SECONDS]
            by_name = [failure for failure in self._failures if failure.name == name]
            limits = [([failure for failure in by_name if failure.address == address], MAX_FAILURES_PER_PAIR)]
            # Failures from other addresses must not lock an operator out of a console that has signed in before.
            if (name, address) not in self._trusted_pairs:
                by_address = [failure for failure in self._failures if failure.address == address]
                limits += [(by_name, MAX_FAILURES_PER_KEY), (by_address, MAX_FAILURES_PER_KEY)]
            wait_seconds = max(
                failed[-max_count].timestamp + WINDOW_SECONDS - now if len(failed) >= max_count else 0
                for failed, max_count in limits
            )
            if not wait_seconds:
                self._failures.append(_Attempt(name, address, now))
            return wait_seconds

    def record_success(self, name: str, address: str) -> None:
        with self._lock:
            self._failures = [
                failure for failure in self._failures if (failure.name, failure.address) != (name, address)
            ]
            self._trusted_pairs.add((name, address))
