"""Every call, on `tao dev`."""

import asyncio
import uuid

import pytest

from tao_client import AsyncClient, Filter, Query, Session, TaoError, ops, require
from tao_client.followers import Follower

LARGEST = 2**64 - 1


def refusal(call, *args, **kwargs):
    with pytest.raises(TaoError) as caught:
        call(*args, **kwargs)
    return caught.value


def test_values_keep_their_python_types(tao):
    fields = {"s": "", "i": -(2**63), "zero": 0, "f": 1.0, "b": False, "raw": b"\0\xff"}
    tao.obj_add("note", fields, id=LARGEST, created=5)
    note = tao.obj_get(LARGEST)
    assert (note.id, note.created, note.fields) == (LARGEST, 5, fields)
    assert {name: type(it) for name, it in note.fields.items()} == {
        name: type(it) for name, it in fields.items()
    }
    assert tao.obj_get(0) is None
    for bad, error in [(None, TypeError), ([1], TypeError), (2**63, ValueError)]:
        with pytest.raises(error):
            tao.obj_add("note", {"x": bad})


def test_objects(tao):
    user = tao.obj_add("user", {"handle": "mink"})
    assert tao.obj_lookup("user", "handle", "mink").version == user.version
    taken = refusal(tao.obj_add, "user", {"handle": "mink"})
    assert (taken.reason, taken.field, taken.is_in_doubt) == ("NOT_UNIQUE", "handle", False)
    updated = tao.obj_update(user.id, remove="handle", increment={"coins": 2})
    assert updated.incremented == {"coins": 2} and tao.obj_get(user.id).fields == {"coins": 2}
    assert refusal(tao.obj_delete, user.id, if_version=user.version).reason == "VERSION_MISMATCH"
    assert [tao.obj_delete(user.id).changed for _ in range(2)] == [True, False]
    assert refusal(tao.obj_update, user.id, {"coins": 1}).reason == "NO_OBJECT"


def test_lists_page_and_iterate_both_ways(tao):
    tao.gather(ops.assoc_add(1, "likes", n, time=n // 2) for n in range(2100))
    assert [it.id2 for it in tao.assocs(1, "likes", oldest_first=True)] == list(range(2100))
    first = tao.assoc_range(1, "likes", limit=1)
    assert tao.assoc_range(1, "likes", limit=1, after=first.next).assocs[0].id2 == 2098
    assert [it.id2 for it in tao.assoc_time_range(1, "likes", low=0, high=0).assocs] == [1, 0]
    assert not tao.assoc_add(1, "likes", 7, if_absent=True).changed
    tao.assoc_update(1, "likes", 7, {"note": "x"})
    tao.assoc_change_type(1, "likes", 7, "blocks")
    assert tao.assoc_get(1, "blocks", [6, 7])[0].fields == {"note": "x"}
    assert tao.assoc_delete(1, "likes", 8).changed and not tao.assoc_exists(8, "liked_by", 1)
    assert tao.assoc_count(1, "likes") == 2098


def test_commits_apply_once_and_name_the_part_at_fault(tao):
    [id] = tao.new_ids(1, near=1)
    commit = ops.commit(
        ops.obj_add("user", id=id),
        ops.obj_update(id, increment={"coins": 5}),
        require=[require.no_obj(id), require.count(id, "likes", max=0)],
    )
    request_id = str(uuid.uuid4())
    assert tao.run(commit, request_id=request_id) == tao.run(commit, request_id=request_id)
    user = tao.obj_get(id)
    conditions = [require.unchanged(user), require.assoc(id, "likes", 2)]
    assert refusal(tao.commit, ops.obj_delete(id), require=conditions).condition == 1
    assert refusal(tao.commit, ops.obj_delete(id), ops.obj_update(id)).write == 1
    assert tao.obj_get(id)["coins"] == 5


def test_a_query(tao):
    tao.gather(ops.obj_add("user", {"handle": f"u{n}", "coins": n}, id=n) for n in (1, 2, 3, 4))
    tao.gather(ops.assoc_add(n, "likes", 9, time=n) for n in (1, 2, 3, 4))
    tao.assoc_add(1, "blocks", 4)
    page = tao.query(
        Query()
        .range("fans", "liked_by", ids=[9], limit=2, exclude=[Filter(1, "blocks")])
        .objects("users", of="fans", where_not={"coins": 2})
        .lookup("first", "user", "handle", ["u1"], omit=True)
        .count("likes", "likes", of=["first"])
    )
    assert (page["fans"].ids, list(page["users"].objects)) == ([3, 2], [3])
    assert page["likes"].counts == {1: 1} and "first" not in page
    rest = tao.query(Query().merge("it", "liked_by", ids=[9], after=page["fans"].next[0]))
    assert rest["it"].ids == [1]
    assert refusal(tao.query, Query().count("it", "nope", ids=[1])).reason == "UNKNOWN_TYPE"
    with pytest.raises(TypeError, match="takes no limit"):
        Query().objects("it", limit=1)


def test_the_schema_exports_and_jobs(tao):
    assert tao.apply_schema(tao.schema() + "objects.page = {}") == ["+ objects.page"]
    tao.commit(ops.obj_add("page", id=1), ops.assoc_add(1, "blocks", 2))
    assert [it.id for it in tao.objects("page")] == [1]
    assert [type(it).__name__ for it in tao.export()] == ["Object", "Assoc"]
    tao.obj_delete(1, purge=True)
    while tao.jobs(1):
        pass
    assert list(tao.export()) == []


def test_statistics_are_plain_values(tao):
    def object_hits():
        return tao.stats()["arenas"][0]["hits"]

    tao.obj_get(tao.obj_add("note", id=1).id)
    before = object_hits()
    tao.obj_get(1)
    assert object_hits() == before + 1
    servers = {it["role"]: it["stats"] for it in tao.cluster_stats()["servers"]}
    assert servers["leader"]["follower"] is None
    assert len(servers["follower"]["follower"]["leaders"]) == 1


def test_concurrent_calls_share_batches_within_the_limits(tao, tao_address, monkeypatch):
    tao.gather(ops.obj_add("note", {"x": "x" * 900_000}, id=n) for n in range(10))
    assert [len(it["x"]) for it in tao.gather(map(ops.obj_get, range(10)))] == [900_000] * 10
    assert refusal(tao.obj_add, "note", {"x": "x" * 9_000_000}).reason == "OVER_LIMIT"
    paths, start = [], Follower.start
    monkeypatch.setattr(
        Follower, "start", lambda it, path, *rest: paths.append(path) or start(it, path, *rest)
    )

    async def counts():
        async with AsyncClient(tao_address, timeout=60) as client:
            return await asyncio.gather(*(client.assoc_count(n, "likes") for n in range(1500)))

    assert asyncio.run(counts()) == [0] * 1500
    assert paths.count("TaoService/Batch") == 2


def test_a_session_fits_a_cookie_and_recovers_from_a_bad_one(tao, monkeypatch):
    # The bound on staleness then stays at 0, however slow the writes are.
    monkeypatch.setattr("tao_client.session._CLOCK_SKEW_S", 600)
    session = Session()
    mine = tao.using(session=session)
    mine.gather(ops.assoc_add(1, "likes", n) for n in range(100))
    mine.commit(*(ops.assoc_add(n, "likes", 500 + n) for n in range(2, 102)))
    assert len(session.cookie) < 1600 and Session(session.cookie).freshness()[1] == 0
    assert mine.assoc_count(1, "likes") == 100
    old = Session("0" + ".1000~old" * 30)
    old.keep("new")
    assert old.freshness()[0][-1] == "new" and old.freshness()[1] > 1e9
    assert Session("<script>").freshness() == ([], None)
    forged = tao.using(session=Session("0.1~abc"))
    assert refusal(forged.obj_get, 1).reason == "MALFORMED"
    assert forged.obj_get(1) is None
