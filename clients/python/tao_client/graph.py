"""What calls return."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .wire import Fields, Message, Value, from_fields

__all__ = ["Fields", "Value"]


@dataclass(slots=True)
class Object:
    """A node of the graph. `obj["name"]` is short for `obj.fields["name"]`."""

    id: int
    otype: str
    fields: dict[str, Any]
    version: int
    created: int
    """In Unix milliseconds."""

    def __getitem__(self, name: str) -> Any:  # noqa: ANN401
        return self.fields[name]


class Cursor(NamedTuple):
    """A place in a list: the last entry that was read."""

    time: int
    id2: int


@dataclass(slots=True)
class Assoc:
    """An edge of the graph."""

    id1: int
    atype: str
    id2: int
    time: int
    fields: dict[str, Any]


@dataclass(slots=True)
class Page:
    assocs: list[Assoc]
    next: Cursor | None
    """Pass it as `after` for the next page. None at the list's end."""


@dataclass(slots=True)
class Written:
    """What a write did. What does not concern the write is 0 or empty."""

    token: str = ""
    changed: bool = True
    """False if an added association existed, or if there was nothing to delete or move."""
    id: int = 0
    version: int = 0
    time: int = 0
    incremented: dict[str, int] = field(default_factory=dict)


@dataclass(slots=True)
class Change:
    """The new state of one object or association, as in watch.proto."""

    kind: str
    """Such as "object_written" or "assoc_deleted"."""
    type: str
    id: int
    id2: int
    time: int
    fields: dict[str, Any]
    count: int
    token: str
    commit: str


@dataclass(slots=True)
class Changes:
    changes: list[Change]
    checkpoint: str
    """Store it once the changes are dealt with, and resume from it after a restart."""


@dataclass(slots=True)
class Job:
    """A purge or a backfill that is not finished."""

    kind: str
    subject: str
    done: int
    total: int
    problems: list[str]


def to_object(it: Message) -> Object:
    return Object(it.id, it.otype, from_fields(it.fields), it.version, it.created)


def to_assoc(id1: int, atype: str, it: Message) -> Assoc:
    return Assoc(id1, atype, it.id2, it.time, from_fields(it.fields))


def to_written(reply: Message) -> Written:
    written = Written()
    for name in reply.DESCRIPTOR.fields_by_name:
        if name in ("created", "deleted", "changed"):
            written.changed = getattr(reply, name)
        elif name == "incremented":
            written.incremented = dict(reply.incremented)
        else:
            setattr(written, name, getattr(reply, name))
    return written


def to_change(it: Message) -> Change:
    known = it.DESCRIPTOR.fields_by_name["kind"].enum_type.values_by_number.get(it.kind)
    kind = known.name.removeprefix("CHANGE_KIND_").lower() if known else "other"
    fields = from_fields(it.fields)
    return Change(kind, it.type, it.id, it.id2, it.time, fields, it.count, it.token, it.commit)
