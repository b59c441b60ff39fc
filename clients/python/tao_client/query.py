"""A page's dependent reads, which take one round trip."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self, TypedDict, Unpack

from .graph import Assoc, Object, to_assoc, to_object
from .wire import Fields, Message, Request, Value, to_value


class Filter(NamedTuple):
    """A list, as the set of its id2s. With `via`, an id's newest id2 of that type is tested."""

    id1: int
    atype: str
    via: str = ""


class PageCursor(NamedTuple):
    time: int
    id2: int
    id1: int


class StepOptions(TypedDict, total=False):
    """What every step takes. query.proto explains each."""

    ids: Iterable[int]
    of: str | Iterable[str]
    """The earlier steps whose ids the step takes."""
    id_field: str
    intersect: Iterable[Filter]
    exclude: Iterable[Filter]
    where: Fields
    where_not: Fields
    rank: int
    omit: bool


class PageOptions(StepOptions, total=False):
    limit: int
    after: PageCursor | None
    low: int
    high: int
    oldest_first: bool


@dataclass(slots=True)
class StepResult:
    ids: list[int]
    objects: dict[int, Object]
    counts: dict[int, int]
    assocs: list[Assoc]
    next: list[PageCursor]
    """Where to go on: one cursor for a merge that has more, or one for each such list."""


class Query:
    """Named steps. Each takes ids, reads something of each, and yields ids for later steps."""

    def __init__(self) -> None:
        self.steps: list[Request] = []

    def ids(self, name: str, **options: Unpack[StepOptions]) -> Self:
        """Only gathers and filters ids."""
        return self._add(name, {}, options)

    def objects(self, name: str, **options: Unpack[StepOptions]) -> Self:
        return self._add(name, {"objects": {}}, options)

    def lookup(
        self,
        name: str,
        otype: str,
        field: str,
        values: Iterable[Value],
        **options: Unpack[StepOptions],
    ) -> Self:
        read = {"otype": otype, "field": field, "values": [to_value(it) for it in values]}
        return self._add(name, {"lookup": read}, options)

    def count(self, name: str, atype: str, **options: Unpack[StepOptions]) -> Self:
        return self._add(name, {"count": {"atype": atype}}, options)

    def get(
        self, name: str, atype: str, id2s: Iterable[int], **options: Unpack[StepOptions]
    ) -> Self:
        return self._add(name, {"get": {"atype": atype, "id2s": list(id2s)}}, options)

    def range(self, name: str, atype: str, **options: Unpack[PageOptions]) -> Self:
        """A page of each id's list."""
        return self._add(name, {"range": _page(atype, options)}, options)

    def merge(self, name: str, atype: str, **options: Unpack[PageOptions]) -> Self:
        """One page of all the ids' lists, merged by time."""
        return self._add(name, {"merge": _page(atype, options)}, options)

    def _add(self, name: str, read: Request, options: StepOptions) -> Self:
        is_page = "range" in read or "merge" in read
        known = (PageOptions if is_page else StepOptions).__optional_keys__
        if unknown := options.keys() - known:
            raise TypeError(f"step {name} takes no {', '.join(sorted(unknown))}")
        sources = options.get("of", [])
        tests = [(options.get("where", {}), False), (options.get("where_not", {}), True)]
        step = {
            "name": name,
            "ids": list(options.get("ids", [])),
            "ids_from": [sources] if isinstance(sources, str) else list(sources),
            "id_field": options.get("id_field"),
            "intersect": [it._asdict() for it in options.get("intersect", [])],
            "exclude": [it._asdict() for it in options.get("exclude", [])],
            "where": [
                {"field": field, "equals": to_value(value), "negate": negate}
                for fields, negate in tests
                for field, value in fields.items()
            ],
            "rank": options.get("rank"),
            "omit": options.get("omit"),
        }
        self.steps.append(step | read)
        return self


def _page(atype: str, options: PageOptions) -> Request:
    after = options.get("after")
    page = {key: options.get(key) for key in ("limit", "low", "high", "oldest_first")}
    return {**page, "atype": atype, "after": after._asdict() if after else None}


def to_result(result: Message) -> StepResult:
    objects = result.objects
    return StepResult(
        list(result.ids),
        {id: to_object(objects[id]) for id in objects},
        dict(result.counts),
        [to_assoc(it.id1, it.atype, it) for it in result.assocs],
        [PageCursor(it.time, it.id2, it.id1) for it in result.next],
    )
