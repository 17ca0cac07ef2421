"""Search by meaning, through an embeddings provider."""

import random

import pytest
from support.provider_fakes import Models

import memo


def texts(reply):
    return [hit["text"] for hit in reply["hits"]]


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
    assert texts(m.json("search", "automobile")) == []
    with Thesaurus() as server:
        use_embeddings(m, server, "timeout=30")
        m("provider", "push")
        assert texts(m.json("search", "automobile")) == ["red car"]
    reply = m.json("search", "tea")
    assert (texts(reply), list(reply["failed"])) == (["green tea"], ["meaning"])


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
        assert texts(m.json("search", "car")) == ["red car"]
