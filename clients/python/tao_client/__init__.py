"""The Python client of tao.

    with Client("127.0.0.1:7070") as tao:
        post = tao.obj_add("post", {"text": "Hello"}).id
        tao.assoc_add(1, "likes", post)
        assert tao.assoc_count(post, "liked_by") == 1

`Client` and `AsyncClient` have a method for each function of `ops`, which documents it.
"""

from . import ops, require
from .async_client import AsyncClient
from .client import Client
from .errors import TaoError
from .graph import (
    Assoc,
    Change,
    Changes,
    Cursor,
    Fields,
    Job,
    Object,
    Page,
    Value,
    Written,
)
from .query import Filter, PageCursor, Query, StepResult
from .session import Session

__all__ = [
    "Assoc",
    "AsyncClient",
    "Change",
    "Changes",
    "Client",
    "Cursor",
    "Fields",
    "Filter",
    "Job",
    "Object",
    "Page",
    "PageCursor",
    "Query",
    "Session",
    "StepResult",
    "TaoError",
    "Value",
    "Written",
    "ops",
    "require",
]
