"""The calls and fields that a follower of an older release would refuse, or silently drop."""

import grpc

from .errors import TaoError
from .wire import Request

_LEVELS = {
    **dict.fromkeys(
        ("commit", "assoc_update", "obj_lookup", "if_absent", "increment", "lookup"), 1
    ),
    **dict.fromkeys(("purge", "oldest_first", "rank", "where"), 2),
}
# The fields that hold further requests.
_NESTED = {"steps", "range", "merge", "writes", "obj_delete"}


def level_for(name: str, request: Request) -> tuple[int, str]:
    """The feature level that a call needs, and the name of the call or field that needs it."""
    need = _LEVELS.get(name, 0), name
    for field, value in request.items():
        if value and field in _LEVELS:
            need = max(need, (_LEVELS[field], field))
        elif value and field in _NESTED:
            inner = [value] if isinstance(value, dict) else value
            need = max(need, *(level_for(field, it) for it in inner))
    return need


def not_upgraded(field: str) -> TaoError:
    message = f"{field} is off until the cluster's upgrade is finalized; run `tao cluster finalize`"
    return TaoError(message, "NOT_UPGRADED", grpc.StatusCode.FAILED_PRECONDITION)
