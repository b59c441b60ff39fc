"""Decides whether and when a failed call is sent again. It does no I/O."""

import random
import time

from . import errors
from .errors import TaoError

# Servers remember a request id for ten minutes. A later repeat could apply a write twice.
MAX_TIMEOUT_S = 9 * 60
_FIRST_PAUSE_S = 0.02
_LONGEST_PAUSE_S = 1.0
# These refusals come after the server has looked for an earlier attempt's receipt.
_FINAL = {
    *("NO_OBJECT", "NO_ASSOC", "ID_TAKEN", "ASSOC_EXISTS", "NOT_UNIQUE", "CONSTRAINT_FAILED"),
    *("VERSION_MISMATCH", "CONDITION_FAILED", "OVERFLOW", "TYPE_READ_ONLY"),
}


class Attempts:
    def __init__(self, timeout: float, followers: int, is_write: bool = False) -> None:
        self.deadline = time.monotonic() + min(timeout, MAX_TIMEOUT_S)
        self._untried, self._pause = followers - 1, _FIRST_PAUSE_S
        self._is_write = is_write
        self._doubt: TaoError | None = None

    def seconds_left(self) -> float:
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise self._doubt or errors.expired()
        return left

    def pause_after(self, error: TaoError) -> float:
        """Raises the call's final error, which never hides that a write may have happened."""
        self._doubt = error if error.is_in_doubt else self._doubt
        if error.is_in_doubt and self._untried > 0 and not error.retry_after:
            self._untried -= 1
            return 0
        pause = max(error.retry_after, self._pause) * random.uniform(1, 1.5)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_S)
        if error.is_retryable and time.monotonic() + pause < self.deadline:
            return pause
        if self._is_write and self._doubt and not error.is_in_doubt and error.reason not in _FINAL:
            raise self._doubt from error
        raise error
