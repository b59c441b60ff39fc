"""The app's tests. Each gets an empty `tao dev` from the fixture `tao`."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import app
import pytest
from tao_client import Object


@pytest.fixture
def tao_schema():
    return Path(__file__).with_name("schema.toml")


def users(tao, count):
    return [app.sign_up(tao, f"user{n}") for n in range(count)]


def eventually(is_true):
    deadline = time.monotonic() + 60
    while not is_true():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_handle_has_one_owner(tao):
    app.sign_up(tao, "Mink")
    with pytest.raises(app.Refused):
        app.sign_up(tao, "mink")


def test_no_follow_survives_a_block_that_races_it(tao):
    idol, *fans = users(tao, 30)

    def follow(fan):
        with suppress(app.Refused):
            app.follow(tao, fan, idol)

    with ThreadPoolExecutor(8) as pool:
        calls = [(pool.submit(follow, fan), pool.submit(app.block, tao, idol, fan)) for fan in fans]
    assert all(call.result() is None for pair in calls for call in pair)
    assert tao.assoc_count(idol, "followed_by") == 0


def test_the_feed_pages_through_the_posts_of_those_followed(tao):
    reader, idol, stranger = users(tao, 3)
    app.follow(tao, reader, idol)
    posts = {app.post(tao, idol, "news") for _ in range(3)}
    app.post(tao, stranger, "noise")
    app.like(tao, reader, min(posts))
    first, after = app.feed(tao, reader, limit=2)
    second, end = app.feed(tao, reader, limit=2, after=after)
    assert {it.id: it.is_liked for it in first + second} == {id: id == min(posts) for id in posts}
    assert end is None


def test_only_the_newest_notifications_are_kept(tao):
    author, *fans = users(tao, 60)
    post = app.post(tao, author, "popular")
    for fan in fans:
        app.like(tao, fan, post)
    assert len(app.notifications(tao, author)) == 50
    app.block(tao, author, fans[-1])
    with pytest.raises(app.Refused):
        app.like(tao, fans[-1], post)
    assert len(app.notifications(tao, author)) == 49


def test_a_story_expires(tao):
    reader, idol = users(tao, 2)
    app.follow(tao, reader, idol)
    app.tell_story(tao, idol, "today")
    assert app.stories(tao, reader) == ["today"]
    tao.apply_schema(tao.schema().replace('"24h"', '"1ms"'), allow_data_loss=True)
    eventually(lambda: tao.assoc_count(idol, "told") == 0)
    assert app.stories(tao, reader) == []


def test_nothing_is_left_of_an_erased_account(tao):
    leaver, stayer = users(tao, 2)
    for one, other in [(leaver, stayer), (stayer, leaver)]:
        app.follow(tao, one, other)
        post = app.post(tao, one, "post")
        app.like(tao, other, post)
        app.post(tao, one, "reply", reply_to=app.post(tao, other, "comment", reply_to=post))
    app.tell_story(tao, leaver, "story")
    app.erase(tao, leaver)

    def left():
        return [it.otype if isinstance(it, Object) else it.atype for it in tao.export()]

    eventually(lambda: sorted(left()) == ["post", "posted", "user"])
    app.sign_up(tao, "user0")
    with pytest.raises(app.Refused):
        app.follow(tao, stayer, leaver)
