"""The fields that a follower of an older release would silently drop."""

import grpc

from .errors import TaoError
from .wire import Request

NEWEST_LEVEL = 2
_LEVELS = {"if_absent": 1, "increment": 1, "purge": 2, "oldest_first": 2, "rank": 2, "where": 2}
# The fields that hold further requests.
_NESTED = ("steps", "range", "merge", "writes", "obj_delete")


def level_for(request: Request) -> tuple[int, str]:
    """The feature level that a request needs, and the field that needs it."""
    needs = [(level, name) for name, level in _LEVELS.items() if request.get(name)]
    for inner in filter(None, map(request.get, _NESTED)):
        needs += map(level_for, [inner] if isinstance(inner, dict) else inner)
    return max(needs, default=(0, ""))


def not_upgraded(field: str) -> TaoError:
    message = f"{field} is off until the cluster's upgrade is finalized; run `tao cluster finalize`"
    return TaoError(message, "NOT_UPGRADED", grpc.StatusCode.FAILED_PRECONDITION)
