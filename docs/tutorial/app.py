"""The back end of a small social app. README.md explains it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tao_client import (
    Client,
    Filter,
    PageCursor,
    Query,
    Session,
    StepResult,
    TaoError,
    ops,
    require,
)

REFUSALS = {
    "NOT_UNIQUE": "the handle is taken",
    "CONDITION_FAILED": "you are blocked",
    "NO_OBJECT": "it has been deleted",
}


class Refused(Exception):
    """The app's rules do not allow it."""


@dataclass
class Post:
    id: int
    author: str
    text: str
    likes: int
    is_liked: bool


@contextmanager
def rules() -> Iterator[None]:
    """Turns the refusals of tao that users can cause into the app's own."""
    try:
        yield
    except TaoError as error:
        if error.reason not in REFUSALS:
            raise
        raise Refused(REFUSALS[error.reason]) from None


@rules()
def sign_up(tao: Client, handle: str) -> int:
    return tao.obj_add("user", {"handle": handle.lower()}).id


@rules()
def follow(tao: Client, fan: int, idol: int) -> None:
    add = ops.assoc_add(fan, "follows", idol, if_absent=True)
    tao.commit(add, require=[require.no_assoc(idol, "blocks", fan)])


@rules()
def block(tao: Client, user: int, other: int) -> None:
    tao.commit(
        ops.assoc_add(user, "blocks", other),
        ops.assoc_delete(other, "follows", user),
        ops.assoc_delete(user, "follows", other),
        ops.assoc_delete(user, "alerts", other),
    )


@rules()
def post(tao: Client, author: int, text: str, reply_to: int | None = None) -> int:
    [id] = tao.new_ids(1, near=author)
    writes = [
        ops.obj_add("post", {"text": text, "author": author}, id=id),
        ops.assoc_add(author, "posted" if reply_to is None else "commented", id),
    ]
    if reply_to is not None:
        writes.append(ops.assoc_add(reply_to, "replies", id))
    tao.commit(*writes)
    return id


@rules()
def like(tao: Client, user: int, post_id: int) -> None:
    if not (liked := tao.obj_get(post_id)):
        raise Refused(REFUSALS["NO_OBJECT"])
    tao.commit(
        ops.assoc_add(user, "likes", post_id, if_absent=True),
        ops.assoc_delete(liked["author"], "alerts", user),
        ops.assoc_add(liked["author"], "alerts", user, {"post": post_id}),
        require=[require.no_assoc(liked["author"], "blocks", user)],
    )


def notifications(tao: Client, user: int) -> list[str]:
    query = Query().range("alerts", "alerts", ids=[user]).objects("fans", of="alerts")
    fans = tao.query(query)["fans"]
    return [f"{fans.objects[id]['handle']} liked your post" for id in fans.ids]


def read_posts(
    tao: Client, viewer: int, query: Query, *steps: str
) -> tuple[dict[int, Post], dict[str, StepResult]]:
    """Adds what a page shows of the posts that the steps yield, and runs the query."""
    query.objects("posts", of=steps)
    query.objects("authors", of="posts", id_field="author")
    query.count("likes", "liked_by", of=steps)
    query.ids("liked", of=steps, intersect=[Filter(viewer, "likes")])
    page = tao.query(query)
    authors, likes, liked = page["authors"].objects, page["likes"].counts, page["liked"].ids
    posts = {
        id: Post(id, author["handle"], it["text"], likes[id], id in liked)
        for id, it in page["posts"].objects.items()
        if (author := authors.get(it["author"]))
    }
    return posts, page


def feed(
    tao: Client, viewer: int, limit: int = 20, after: PageCursor | None = None
) -> tuple[list[Post], PageCursor | None]:
    query = Query().range("idols", "follows", ids=[viewer], limit=2000, omit=True)
    query.merge("feed", "posted", of="idols", limit=limit, after=after)
    posts, page = read_posts(tao, viewer, query, "feed")
    return [posts[id] for id in page["feed"].ids if id in posts], next(
        iter(page["feed"].next), None
    )


def thread(tao: Client, viewer: int, post_id: int) -> list[tuple[int, Post]]:
    """Two levels of comments, oldest first, each with its depth."""
    blocked = [Filter(viewer, "blocks", via="comment_by")]
    query = Query().range("top", "replies", ids=[post_id], oldest_first=True, exclude=blocked)
    query.range("inner", "replies", of="top", oldest_first=True, exclude=blocked)
    posts, page = read_posts(tao, viewer, query, "top", "inner")
    order = []
    for top in page["top"].ids:
        order += [(0, top), *((1, it.id2) for it in page["inner"].assocs if it.id1 == top)]
    return [(depth, posts[id]) for depth, id in order if id in posts]


@rules()
def tell_story(tao: Client, author: int, text: str) -> None:
    [id] = tao.new_ids(1, near=author)
    tao.commit(ops.obj_add("story", {"text": text}, id=id), ops.assoc_add(author, "told", id))


def stories(tao: Client, viewer: int) -> list[str]:
    query = Query().range("idols", "follows", ids=[viewer], limit=2000, omit=True)
    found = tao.query(query.merge("told", "told", of="idols").objects("stories", of="told"))
    return [found["stories"].objects[id]["text"] for id in found["stories"].ids]


def erase(tao: Client, user: int) -> None:
    tao.obj_delete(user, purge=True)


def main() -> None:
    otter, heron, beaver, pike = 1, 2, 3, 4
    with Client(os.environ.get("TAO_ADDR", "127.0.0.1:7070")) as client:
        tao = client.using(session=Session())
        post(tao, heron, "Stood still for four hours.")
        block(tao, otter, pike)
        tell_story(tao, heron, "Five hours.")
        dam = post(tao, beaver, "The dam is finished.")
        question = post(tao, otter, "Is there a slide?", reply_to=dam)
        post(tao, pike, "It leaks.", reply_to=dam)
        post(tao, beaver, "Next spring.", reply_to=question)
        like(tao, otter, dam)

        for it in feed(tao, otter, limit=2)[0]:
            print(f"{it.author}: {it.text} (likes: {it.likes})")
        for depth, it in thread(tao, otter, dam):
            print(f"{'  ' * (depth + 1)}{it.author}: {it.text}")
        print("Stories:", *stories(tao, otter)[:1])
        print("For the beaver:", *notifications(tao, beaver))


if __name__ == "__main__":
    main()
