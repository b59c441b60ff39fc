"""What a user has written lately, so that their reads see it on any follower."""

import re
import threading
import time

_MAX_TOKENS = 30
_MAX_CHARS = 1500
# The clocks of the machines that share a cookie may differ by this much.
_CLOCK_SKEW_S = 5
_COOKIE = re.compile(r"(\d{1,12})((?:\.\d{1,12}~[\w-]+)*)", re.ASCII)


class Session:
    """Keeps the tokens of the newest writes. Older writes are covered by a bound on staleness.

    `cookie` is safe in a cookie or a URL, and stays under 1,600 characters. Text that is no such
    cookie starts an empty session.
    """

    def __init__(self, cookie: str = "") -> None:
        parsed = _COOKIE.fullmatch(cookie) if len(cookie) < 2 * _MAX_CHARS else None
        self._lock = threading.Lock()
        # The Unix second of the newest write whose token was dropped, or 0.
        self._dropped_at = int(parsed[1]) if parsed else 0
        # Each is the Unix second of a write, a tilde and the write's token.
        self._writes = parsed[2].split(".")[1:] if parsed else []
        self._trim(_MAX_TOKENS)

    @property
    def cookie(self) -> str:
        with self._lock:
            return ".".join([str(self._dropped_at), *self._writes])

    def keep(self, token: str) -> None:
        with self._lock:
            self._writes.append(f"{int(time.time()) + 1}~{token}")
            self._trim(_MAX_TOKENS)

    def drop_tokens(self) -> None:
        with self._lock:
            self._trim(0)

    def freshness(self) -> tuple[list[str], float | None]:
        """The tokens that a read must see, and the most staleness that it may have in seconds."""
        with self._lock:
            tokens = [it.partition("~")[2] for it in self._writes]
            bound = max(0, time.time() - self._dropped_at - _CLOCK_SKEW_S)
            return tokens, bound if self._dropped_at else None

    def _trim(self, count: int) -> None:
        while len(self._writes) > count or len(".".join(self._writes)) > _MAX_CHARS:
            self._dropped_at = max(self._dropped_at, int(self._writes.pop(0).partition("~")[0]))
