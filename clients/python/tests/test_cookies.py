"""A cookie comes from an end user, so it may hold anything."""

import random
import string

from tao_client import Session


def test_a_cookie_round_trips_and_any_damage_leaves_a_valid_one():
    draw = random.Random(1)
    for _ in range(500):
        session = Session()
        for _ in range(draw.randrange(40)):
            session.keep("".join(draw.choices(string.ascii_letters + "-_", k=draw.randint(1, 99))))
        assert Session(session.cookie).cookie == session.cookie

        text = list(session.cookie)
        for _ in range(draw.randint(1, 3)):
            at, junk = draw.randrange(len(text) + 1), draw.choice(".~9a;\n\0é٣")
            text[at : at + draw.randrange(9)] = junk * draw.choice([0, 1, 20, 2000])
        damaged = Session("".join(text))
        tokens, bound = damaged.freshness()
        assert len(tokens) <= 30 and (bound is None or bound >= 0)
        assert len(damaged.cookie) < 1600 and damaged.cookie.isascii()
        assert Session(damaged.cookie).cookie == damaged.cookie
