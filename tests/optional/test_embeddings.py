"""Search by meaning, through an embeddings provider."""

import random

import pytest
from support.provider_fakes import Models
from support.reading import hit_texts
from support.waiting import wait_until

import memo


class Thesaurus(Models):
    """Dense vectors, in which only an automobile and a car are alike."""

    def vector(self, text):
        rng = random.Random("car" if "car" in text or "automobile" in text else text)
        return [rng.gauss(0, 1) for _ in range(256)]


def use_embeddings(m, server, *options):
    m(
        "provider",
        "add",
        "meaning",
        "embeddings",
        f"url={server.url}",
        "model=small",
        *options,
    )


def test_embeddings_add_meaning_and_search_outlives_them(m):
    m("note", "red car")
    m("note", "green tea")
    assert hit_texts(m.json("search", "automobile")) == []
    with Thesaurus() as server:
        use_embeddings(m, server, "timeout=30")
        m("provider", "push")
        assert hit_texts(m.json("search", "automobile")) == ["red car"]
    reply = m.json("search", "tea")
    assert (hit_texts(reply), list(reply["failed"])) == (["green tea"], ["meaning"])


def test_turns_are_not_embedded_unless_asked_for(m):
    m("note", "red car")
    turn = {"session": "s1", "role": "user", "text": "a remark in confidence"}
    memo.keep(m.api(), [turn])
    with Models() as server:
        use_embeddings(m, server, "timeout=30")
        m("provider", "push")
        m("search", "car")
        assert {
            text for request in server.requests for text in request.body["input"]
        } == {"red car", "car"}


@pytest.mark.parametrize("vector", [[], None, ["x"], [float("nan")]], ids=str)
def test_search_survives_useless_embeddings(m, vector):
    m("note", "red car")
    with Models() as server:
        server.vector = lambda text: vector
        use_embeddings(m, server)
        assert hit_texts(m.json("search", "car")) == ["red car"]


def test_a_search_has_the_rest_of_a_lost_cache_embedded_in_the_background(m, start):
    m.fill(100)
    server = start(Models())
    use_embeddings(m, server, "timeout=30")
    m("provider", "push")
    m.drop_caches()
    server.requests.clear()
    m("search", "note")
    wanted = {f"note {n}" for n in range(100)}
    wait_until(lambda: wanted <= {t for r in server.requests for t in r.body["input"]})
