"""Compares the client with redis-py on Valkey, and with single gRPC calls.

It needs the packages pytest and redis[hiredis], `valkey-server` on the PATH, and tao in `TAO_BIN`.
"""

import asyncio
import heapq
import json
import multiprocessing
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import grpc
import redis

from tao_client import AsyncClient, Client, Query, ops
from tao_client.pytest_plugin import serve
from tao_client.wire import from_fields, message

SCHEMA = "objects.user = {}\nobjects.post = {}\nassocs = { follows = {}, posted = {}, fans = {} }"
IDOLS, POSTS_EACH, PAGE, VIEWER = range(1, 51), 20, 20, 0
ROUNDS, CONCURRENT, READS_EACH = 5, 64, 1000

Page = list[tuple[str, str, int]]


def load(tao: Client, valkey: Any) -> None:  # noqa: ANN401
    for idol in IDOLS:
        writes = [ops.obj_add("user", {"name": f"user {idol}"}, id=idol)]
        writes.append(ops.assoc_add(VIEWER, "follows", idol))
        valkey.set(f"o{idol}", json.dumps({"name": f"user {idol}"}))
        valkey.zadd("follows", {idol: idol})
        for post in range(1000 * idol, 1000 * idol + POSTS_EACH):
            fields, at = {"text": "x" * 100, "author": idol}, post * 7919 % 100_003
            writes.append(ops.obj_add("post", fields, id=post))  # type: ignore[arg-type]
            writes += [ops.assoc_add(idol, "posted", post, time=at), ops.assoc_add(post, "fans", 1)]
            valkey.mset({f"o{post}": json.dumps(fields), f"fans{post}": 1})
            valkey.zadd(f"posted{idol}", {post: at})
        tao.gather(writes)


def tao_page(tao: Client) -> Page:
    query = Query().range("idols", "follows", ids=[VIEWER], omit=True)
    query.merge("feed", "posted", of="idols", limit=PAGE, omit=True).objects("posts", of="feed")
    query.objects("authors", of="posts", id_field="author").count("fans", "fans", of="feed")
    page = tao.query(query)
    posts, authors, fans = page["posts"], page["authors"].objects, page["fans"].counts
    found = (posts.objects[id] for id in posts.ids)
    return [(it["text"], authors[it["author"]]["name"], fans[it.id]) for it in found]


def valkey_page(valkey: Any) -> Page:  # noqa: ANN401
    """Three round trips, as the lists' owners are known to be the authors."""
    idols, pipeline = valkey.zrevrange("follows", 0, 99), valkey.pipeline(transaction=False)
    for idol in idols:
        pipeline.zrevrange(f"posted{idol}", 0, PAGE - 1, withscores=True)
    lists = zip(idols, pipeline.execute(), strict=True)
    newest = heapq.nlargest(PAGE, ((at, id, idol) for idol, posts in lists for id, at in posts))
    keys = [key for _, id, idol in newest for key in (f"o{id}", f"o{idol}", f"fans{id}")]
    values = iter(valkey.mget(keys))
    rows = zip(values, values, values, strict=True)
    return [(json.loads(it)["text"], json.loads(by)["name"], int(n)) for it, by, n in rows]


def relay(listener: socket.socket, port: int) -> None:
    """Delays each reply by 1 ms."""

    async def copy(
        reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay: float
    ) -> None:
        while data := await reader.read(1 << 20):
            time.sleep(delay)
            writer.write(data)

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await asyncio.gather(copy(reader, far_writer, 0), copy(far_reader, writer, 0.001))

    async def run() -> None:
        await (await asyncio.start_server(connect, sock=listener)).serve_forever()

    asyncio.run(run())


@contextmanager
def far_away(port: int) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.get_context("spawn").Process(target=relay, args=(listener, port))
        process.start()
        try:
            yield listener.getsockname()[1]
        finally:
            process.kill()


def median_us(call: Callable[[], object]) -> float:
    times = []
    for _ in range(300):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1e6


def report(name: str, unit: str, rounds: list[tuple[float, float]]) -> None:
    ours, theirs = (statistics.median(it) for it in zip(*rounds, strict=True))
    ratios = [peer / own for own, peer in rounds]
    spread = f"{min(ratios):.1f}x to {max(ratios):.1f}x as fast"
    print(f"| {name} | {ours:.0f} against {theirs:.0f} {unit} | {spread} |")


def pages(name: str, tao_port: int, valkey_port: int) -> None:
    valkey = redis.Redis("127.0.0.1", valkey_port, decode_responses=True)
    with Client(f"127.0.0.1:{tao_port}") as tao:
        assert tao_page(tao) == valkey_page(valkey)
        calls = (lambda: tao_page(tao), lambda: valkey_page(valkey))
        report(name, "µs", [(median_us(calls[0]), median_us(calls[1])) for _ in range(ROUNDS)])


async def concurrent_reads(address: str) -> None:
    async def each_us(read: Callable[[int], Coroutine[Any, Any, object]]) -> float:
        async def caller(id: int) -> None:
            for _ in range(READS_EACH):
                await read(id)

        started = time.perf_counter()
        await asyncio.gather(*(caller(1 + n % len(IDOLS)) for n in range(CONCURRENT)))
        return (time.perf_counter() - started) / READS_EACH / CONCURRENT * 1e6

    async with AsyncClient(address) as tao, grpc.aio.insecure_channel(address) as channel:
        request, response = message("ObjGetRequest"), message("ObjGetResponse")
        path = "/tao.v1.TaoService/ObjGet"
        get = channel.unary_unary(path, request.SerializeToString, response.FromString)

        async def stock(id: int) -> object:
            return from_fields((await get(request(id=id))).object.fields)

        # Both connect at their first call.
        await asyncio.gather(tao.obj_get(1), stock(1))
        rounds = [(await each_us(tao.obj_get), await each_us(stock)) for _ in range(ROUNDS)]
        report(f"{CONCURRENT} concurrent reads", "µs for each", rounds)


def main(folder: Path) -> None:
    (folder / "schema.toml").write_text(SCHEMA)
    with socket.create_server(("127.0.0.1", 0)) as free:
        valkey_port = free.getsockname()[1]
    flags = ["--bind", "127.0.0.1", "--port", str(valkey_port), "--save", ""]
    dev = ["dev", f"--schema={folder}/schema.toml", f"--data-dir={folder}", "--listen=127.0.0.1:0"]
    with subprocess.Popen(["valkey-server", *flags], stdout=subprocess.DEVNULL) as valkey:
        try:
            with serve(folder / "log", "tao", *dev) as (address, _), Client(address) as tao:
                load(tao, redis.Redis("127.0.0.1", valkey_port))
                tao_port = int(address.partition(":")[2])
                pages("A feed page on loopback", tao_port, valkey_port)
                with far_away(tao_port) as far_tao, far_away(valkey_port) as far_valkey:
                    pages("A feed page 1 ms away", far_tao, far_valkey)
                tao.close()
                asyncio.run(concurrent_reads(address))
        finally:
            valkey.kill()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
