"""A leader and two followers as processes, of which the one in use is killed or frozen."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import pytest

from tao_client import Client, Session, TaoError
from tao_client.pytest_plugin import serve
from tao_client.retry import Attempts

THREADS, WRITES = 8, 40


@pytest.fixture
def followers(tao_schema, tmp_path):
    """They have no cluster file, so only a session's tokens carry a write from one to the other."""
    (tmp_path / "keys").write_text("write w-key\npeer p-key\n")
    with ExitStack() as stack:

        def start(name, program, *flags):
            common = ["--listen=127.0.0.1:0", f"--keys-file={tmp_path}/keys", "--peer-timeout=1m"]
            return stack.enter_context(serve(tmp_path / name, program, *flags, *common))

        database = f"--db=sqlite://{tmp_path}/db"
        leader, _ = start("leader", "tao-leader", database, f"--schema={tao_schema}")
        yield dict(start(name, "tao-follower", f"--leader={leader}") for name in "ab")


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_no_call_fails_no_write_is_lost_and_own_writes_are_read(followers, fault, monkeypatch):
    monkeypatch.setattr("random.shuffle", lambda _: None)
    with Client(list(followers), key="w-key", timeout=60) as tao:
        tao.obj_add("user", id=0)
        watch = tao.watch(atypes=["likes"])
        next(watch)

        def act(user):
            session = Session()
            for n in range(WRITES):
                if (user, n) == (1, WRITES // 2):
                    next(iter(followers.values())).send_signal(fault)
                tao.obj_update(0, increment={"coins": 1})
                tao.using(session=session).assoc_add(user, "likes", n)
                session = Session(session.cookie)
                assert tao.using(session=session).assoc_count(user, "likes") == n + 1

        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(act, range(1, THREADS + 1)))
        assert tao.using(critical=True).obj_get(0)["coins"] == THREADS * WRITES
        seen = []
        while len(seen) < THREADS * WRITES:
            seen += [(it.kind, it.id, it.id2) for it in next(watch).changes]
        expected = [("assoc_added", u, n) for u in range(1, THREADS + 1) for n in range(WRITES)]
        assert sorted(seen) == expected


def test_errors_say_whether_a_write_may_have_happened(followers):
    with Client(list(followers), key="wrong", timeout=60) as tao, pytest.raises(TaoError) as caught:
        tao.obj_add("note")
    assert caught.value.reason == "UNAUTHENTICATED"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with Client(address, timeout=0.3) as tao, pytest.raises(TaoError) as caught:
            tao.obj_add("note")
    assert caught.value.is_in_doubt


@pytest.mark.parametrize("reason, is_in_doubt", [("NOT_UNIQUE", False), ("A_NEW_ONE", True)])
def test_only_a_refusal_that_has_seen_the_receipt_ends_a_doubt(reason, is_in_doubt):
    attempts = Attempts(60, 2, is_write=True)
    attempts.pause_after(TaoError("lost"))
    with pytest.raises(TaoError) as caught:
        attempts.pause_after(TaoError("no", reason, grpc.StatusCode.ALREADY_EXISTS))
    assert caught.value.is_in_doubt == is_in_doubt
