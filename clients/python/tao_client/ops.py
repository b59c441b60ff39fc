"""The calls, as values. A client has a method of the same name for each, which makes it at once.

Use these functions to make several calls together, in `gather` or in `commit`.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from .graph import Assoc, Cursor, Job, Object, Page, Written, to_assoc, to_object, to_written
from .query import Query, StepResult, to_result
from .require import Condition
from .wire import Fields, Message, Request, Value, to_fields, to_plain, to_value

T = TypeVar("T", covariant=True)


# It is not frozen, since a frozen dataclass takes several times as long to build.
@dataclass(slots=True)
class Op(Generic[T]):
    name: str
    """The call's field in an `Operation`, or else its service and method."""
    request: Request
    decode: Callable[[Message], T]
    is_write: bool = False
    has_options: bool = False
    may_be_missing: bool = False
    """Whether NO_OBJECT is decoded as None."""


def _found(reply: Message) -> Object | None:
    return None if reply is None else to_object(reply.object)


def obj_get(id: int) -> Op[Object | None]:
    return Op("obj_get", {"id": id}, _found, has_options=True, may_be_missing=True)


def obj_lookup(otype: str, field: str, value: Value) -> Op[Object | None]:
    """The object that has a value in a unique field."""
    request = {"otype": otype, "field": field, "value": to_value(value)}
    return Op("obj_lookup", request, _found, has_options=True, may_be_missing=True)


def obj_list(otype: str, *, limit: int = 0, after: str = "") -> Op[tuple[list[Object], str]]:
    """A page of a type's objects, and the `after` of the next page, which is empty at the end."""
    request = {"otype": otype, "limit": limit, "after": after}
    return Op("TaoService/ObjList", request, lambda it: ([*map(to_object, it.objects)], it.next))


def assoc_get(
    id1: int, atype: str, id2s: Iterable[int], *, low: int | None = None, high: int | None = None
) -> Op[list[Assoc]]:
    """Those of the associations that exist."""
    request = {"id1": id1, "atype": atype, "id2s": list(id2s), "low": low, "high": high}

    def decode(reply: Message) -> list[Assoc]:
        return [to_assoc(id1, atype, it) for it in reply.assocs]

    return Op("assoc_get", request, decode, has_options=True)


def assoc_exists(id1: int, atype: str, id2: int) -> Op[bool]:
    request = {"id1": id1, "atype": atype, "id2s": [id2]}
    return Op("assoc_get", request, lambda reply: bool(reply.assocs), has_options=True)


def assoc_count(id1: int, atype: str) -> Op[int]:
    return Op("assoc_count", {"id1": id1, "atype": atype}, lambda it: it.count, has_options=True)


def _page(name: str, id1: int, atype: str, after: Cursor | None, rest: Request) -> Op[Page]:
    def decode(reply: Message) -> Page:
        assocs = [to_assoc(id1, atype, it) for it in reply.assocs]
        return Page(assocs, Cursor(assocs[-1].time, assocs[-1].id2) if reply.has_more else None)

    request = {"id1": id1, "atype": atype, "after": after._asdict() if after else None, **rest}
    return Op(name, request, decode, has_options=True)


def assoc_range(
    id1: int,
    atype: str,
    *,
    limit: int = 0,
    after: Cursor | None = None,
    pos: int = 0,
    oldest_first: bool = False,
) -> Op[Page]:
    """A page of a list, newest first. A limit of 0 means 100."""
    rest = {"limit": limit, "pos": pos, "oldest_first": oldest_first}
    return _page("assoc_range", id1, atype, after, rest)


def assoc_time_range(
    id1: int,
    atype: str,
    *,
    low: int | None = None,
    high: int | None = None,
    limit: int = 0,
    after: Cursor | None = None,
    oldest_first: bool = False,
) -> Op[Page]:
    """A page of the entries between two inclusive times."""
    rest = {"low": low, "high": high, "limit": limit, "oldest_first": oldest_first}
    return _page("assoc_time_range", id1, atype, after, rest)


def query(steps: Query) -> Op[dict[str, StepResult]]:
    """The result of each step that is not omitted, by name."""

    def decode(reply: Message) -> dict[str, StepResult]:
        return {name: to_result(reply.results[name]) for name in reply.results}

    return Op("QueryService/Query", {"steps": list(steps.steps)}, decode, has_options=True)


def _write(name: str, **request: object) -> Op[Written]:
    return Op(name, request, to_written, is_write=True)


def _version(version: int | None) -> int | None:
    if version == 0:
        raise ValueError("no object is ever at version 0")
    return version


def obj_add(
    otype: str,
    fields: Fields | None = None,
    *,
    id: int | None = None,
    near: int | None = None,
    created: int | None = None,
    replace: bool = False,
) -> Op[Written]:
    """Adds an object. The cluster chooses its id, on the shard of `near` if that is given."""
    if id is not None and near is not None:
        raise ValueError("give id or near, not both")
    rest = {"id": id, "near": near, "created": created, "replace": replace}
    return _write("obj_add", otype=otype, fields=to_fields(fields), **rest)


def obj_update(
    id: int,
    fields: Fields | None = None,
    *,
    remove: Iterable[str] = (),
    increment: Mapping[str, int] | None = None,
    if_version: int | None = None,
) -> Op[Written]:
    """Sets, removes or increments some fields, and keeps the others."""
    rest = {"remove": _names(remove), "increment": increment, "if_version": _version(if_version)}
    return _write("obj_update", id=id, fields=to_fields(fields), **rest)


def _names(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def obj_delete(id: int, *, purge: bool = False, if_version: int | None = None) -> Op[Written]:
    """With `purge`, a job then deletes the id's lists, and the objects that it owns."""
    return _write("obj_delete", id=id, purge=purge, if_version=_version(if_version))


def assoc_add(
    id1: int,
    atype: str,
    id2: int,
    fields: Fields | None = None,
    *,
    time: int | None = None,
    if_absent: bool = False,
) -> Op[Written]:
    """Adds or replaces an association and its inverse. A new one's time is now, in Unix ms."""
    rest = {"fields": to_fields(fields), "time": time, "if_absent": if_absent}
    return _write("assoc_add", id1=id1, atype=atype, id2=id2, **rest)


def assoc_update(
    id1: int,
    atype: str,
    id2: int,
    fields: Fields | None = None,
    *,
    time: int | None = None,
    remove: Iterable[str] = (),
    increment: Mapping[str, int] | None = None,
) -> Op[Written]:
    """Changes an association that exists."""
    rest = {"fields": to_fields(fields), "remove": _names(remove), "increment": increment}
    return _write("assoc_update", id1=id1, atype=atype, id2=id2, time=time, **rest)


def assoc_delete(id1: int, atype: str, id2: int) -> Op[Written]:
    return _write("assoc_delete", id1=id1, atype=atype, id2=id2)


def assoc_change_type(id1: int, atype: str, id2: int, new_atype: str) -> Op[Written]:
    return _write("assoc_change_type", id1=id1, atype=atype, id2=id2, new_atype=new_atype)


def commit(*writes: Op[Written], require: Iterable[Condition] = ()) -> Op[list[Written]]:
    """Applies all of the writes or none, if the conditions hold. Each sees those before it."""

    def decode(reply: Message) -> list[Written]:
        results = [to_written(getattr(it, it.WhichOneof("reply"))) for it in reply.results]
        for result in results:
            result.token = reply.token
        return results

    request = {"require": list(require), "writes": [{it.name: it.request} for it in writes]}
    return Op("commit", request, decode, is_write=True)


def new_ids(count: int, *, near: int | None = None) -> Op[list[int]]:
    """Draws ids, so that the writes of one commit can name each other's objects."""
    return Op("TaoService/NewIds", {"count": count, "near": near}, lambda it: it.ids[:count])


def jobs(purge_id: int | None = None) -> Op[list[Job]]:
    """The unfinished jobs. With an id, the only purge listed is that id's."""

    def decode(reply: Message) -> list[Job]:
        return [Job(it.kind, it.subject, it.done, it.total, [*it.problems]) for it in reply.jobs]

    return Op("JobService/ListJobs", {"purge_id": purge_id}, decode)


def stats() -> Op[dict[str, Any]]:
    """The counters of the follower in use, named as in `stats.proto`."""
    return Op("StatsService/GetStats", {}, to_plain)


def cluster_stats(*, own_region: bool = False) -> Op[dict[str, Any]]:
    """The counters of every server, named as in `stats.proto`."""
    return Op("StatsService/GetClusterStats", {"own_region": own_region}, to_plain)


def schema() -> Op[str]:
    """The schema's TOML text."""
    return Op("SchemaService/GetSchema", {}, lambda reply: reply.source)


def apply_schema(
    source: str, *, dry_run: bool = False, allow_data_loss: bool = False
) -> Op[list[str]]:
    """Replaces the schema, and returns a line for each change and each cost."""
    request = {"source": source, "dry_run": dry_run, "allow_data_loss": allow_data_loss}
    return Op("SchemaService/ApplySchema", request, lambda it: [*it.changes, *it.costs])
