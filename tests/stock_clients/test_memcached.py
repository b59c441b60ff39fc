"""memcached's own clients."""

import subprocess

import pytest
from pymemcache import serde
from pymemcache.client.base import Client
from pymemcache.exceptions import MemcacheClientError, MemcacheServerError


@pytest.fixture
def address(start):
    return start("tao", "dev", "--memcached=127.0.0.1:0").port("memcached port")


def test_memccapable(address):
    host, port = address.split(":")
    command = ["memccapable", "-a", "-t", "60", "-h", host, "-p", port]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "All tests passed" in output and output.count("[pass]") >= 27


def test_pymemcache(address):
    client = Client(address, serde=serde.pickle_serde)
    session = {"user": 1, "cart": [b"\r\nEND\r\n", "名"]}
    client.set_many({"session": session, "views": 41, "gone": ""}, expire=600)
    client.delete("gone")
    assert client.incr("views", 1) == 42
    assert client.get_many(["session", "gone", "views"]) == {"session": session, "views": 42}

    _, cas = client.gets("session")
    assert client.touch("session", 900, noreply=False)
    assert [client.cas(key, "new", cas) for key in ("session", "session", "gone")] == [
        True,
        False,
        None,
    ]
    with pytest.raises(MemcacheClientError, match="non-numeric"):
        client.incr("session", 1)
    with pytest.raises(MemcacheServerError, match="too large"):
        client.set("session", bytes(2 << 20), noreply=False)
    assert client.get("session") == "new"
    assert client.stats()[b"get_misses"] == 1 and b"tao" in client.version()
    client.flush_all()
    assert client.get("session") is None
