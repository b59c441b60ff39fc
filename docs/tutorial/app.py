"""A small social app's page, from tao with stock grpcio. README.md explains it."""

import os
import uuid
from collections.abc import Iterator

import grpc
from tao.v1 import query_pb2_grpc, tao_pb2_grpc, watch_pb2_grpc
from tao.v1.query_pb2 import (
    Filter,
    PageCursor,
    QueryRequest,
    ReadCounts,
    ReadObjects,
    ReadPage,
    Step,
)
from tao.v1.tao_pb2 import AssocAddRequest, ObjAddRequest, ReadOptions, Value
from tao.v1.watch_pb2 import WatchRequest, WatchResponse

OTTER, HERON, BEAVER, PIKE = 1, 2, 3, 4

channel = grpc.insecure_channel(os.environ.get("TAO_ADDR", "127.0.0.1:7070"))
graph = tao_pb2_grpc.TaoServiceStub(channel)
queries = query_pb2_grpc.QueryServiceStub(channel)
watches = watch_pb2_grpc.WatchServiceStub(channel)


def link(id1: int, atype: str, id2: int, time: int) -> str:
    request = AssocAddRequest(id1=id1, atype=atype, id2=id2, time=time)
    request.request_id = str(uuid.uuid4())
    return str(graph.AssocAdd(request, timeout=10).token)


def write(author: int, otype: str, text: str, time: int) -> int:
    request = ObjAddRequest(otype=otype, fields={"text": Value(string_value=text)})
    request.request_id = str(uuid.uuid4())
    new_id = int(graph.ObjAdd(request, timeout=10).id)
    link(author, "wrote" if otype == "post" else "commented", new_id, time)
    return new_id


def feed(viewer: int, after: PageCursor | None) -> list[Step]:
    follows = ReadPage(atype="follows", limit=2000)
    newest = ReadPage(atype="wrote", limit=2, after=after)
    return [
        Step(name="followed", ids=[viewer], range=follows, omit=True),
        Step(name="feed", ids_from=["followed"], merge=newest),
        Step(name="posts", ids_from=["feed"], objects=ReadObjects()),
    ]


def comments(viewer: int, post: int) -> list[Step]:
    newest = ReadPage(atype="has_comment", limit=10)
    author = ReadPage(atype="comment_by", limit=1)
    blocked = Filter(id1=viewer, atype="blocks", via="comment_by")
    liked = Filter(id1=viewer, atype="likes")
    return [
        Step(name="newest", ids=[post], range=newest, exclude=[blocked]),
        Step(name="comments", ids_from=["newest"], objects=ReadObjects()),
        Step(name="by", ids_from=["newest"], range=author),
        Step(name="authors", ids_from=["by"], objects=ReadObjects()),
        Step(name="likes", ids_from=["newest"], count=ReadCounts(atype="liked_by")),
        Step(name="liked", ids_from=["newest"], intersect=[liked]),
    ]


def show_comments(viewer: int, post: int, token: str) -> None:
    options = ReadOptions(at_least=[token])
    request = QueryRequest(steps=comments(viewer, post), options=options)
    page = queries.Query(request, timeout=10).results
    for by in page["by"].assocs:
        name = page["authors"].objects[by.id2].fields["name"].string_value
        text = page["comments"].objects[by.id1].fields["text"].string_value
        mark = ", yours too" if by.id1 in page["liked"].ids else ""
        print(f"  {name}: {text} (likes: {page['likes'].counts[by.id1]}{mark})")


def feed_pages(viewer: int) -> Iterator[list[str]]:
    after = None
    while True:
        page = queries.Query(QueryRequest(steps=feed(viewer, after)), timeout=10).results
        posts = page["posts"]
        yield [posts.objects[post].fields["text"].string_value for post in posts.ids]
        if not page["feed"].has_more:
            return
        after = page["feed"].next[0]


def like_and_notify(user: int, comment: int) -> str:
    request = WatchRequest(atypes=["liked_by"], ids=[comment])
    responses: Iterator[WatchResponse] = watches.Watch(request, timeout=60)
    next(responses)  # From this first response on, no change is missed.
    token = link(user, "likes", comment, time=20)
    change = next(change for response in responses for change in response.changes)
    print(f"User {change.id2} liked a comment, which now has {change.count} likes.")
    return token


def main() -> None:
    write(HERON, "post", "Stood still for four hours.", time=1)
    dam = write(BEAVER, "post", "The dam is finished.", time=2)
    write(PIKE, "post", "Come on in, the water is fine.", time=3)
    write(HERON, "post", "Five hours.", time=4)
    for time, (author, text) in enumerate(
        [(OTTER, "Is there a slide?"), (PIKE, "It leaks."), (HERON, "A fine perch.")]
    ):
        comment = write(author, "comment", text, time)
        link(dam, "has_comment", comment, time)
    link(BEAVER, "likes", comment, time=10)
    link(OTTER, "blocks", PIKE, time=10)

    for number, posts in enumerate(feed_pages(OTTER), start=1):
        print(f"Feed, page {number}:", " | ".join(posts))
    token = like_and_notify(OTTER, comment)
    print("Comments on the dam:")
    show_comments(OTTER, dam, token)


if __name__ == "__main__":
    main()
