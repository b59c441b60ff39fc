"""The conditions of a commit. They are judged on the state before its first write."""

from typing import NewType

from .graph import Object
from .wire import Fields, Request, to_fields

Condition = NewType("Condition", Request)


def obj(id: int) -> Condition:
    """The object exists."""
    return Condition({"object": {"id": id}})


def no_obj(id: int) -> Condition:
    return Condition({"object": {"id": id, "absent": True}})


def unchanged(read: Object) -> Condition:
    """The object is still as it was read."""
    return Condition({"object": {"id": read.id, "version": read.version}})


def assoc(id1: int, atype: str, id2: int, fields: Fields | None = None) -> Condition:
    """The association exists, and has these values."""
    key = {"id1": id1, "atype": atype, "id2": id2}
    return Condition({"assoc": {**key, "fields": to_fields(fields)}})


def no_assoc(id1: int, atype: str, id2: int) -> Condition:
    return Condition({"assoc": {"id1": id1, "atype": atype, "id2": id2, "absent": True}})


def count(id1: int, atype: str, *, min: int | None = None, max: int | None = None) -> Condition:
    """The list's length is within these inclusive bounds."""
    return Condition({"count": {"id1": id1, "atype": atype, "min": min, "max": max}})
