"""Machines move and erase one note at the same time, and sync in either order."""

import re

import pytest
from support.remote import either_order, holders

TEXT = "The walrus sleeps at noon"
OTHERS = {"shop:0": "In the shop", "blog:0": "In the blog"}


@pytest.fixture
def pair(hub):
    """Two machines in step, in clones of the shop. The note is g0."""
    a, b = hub.join("a", "b")
    for m in (a, b):
        m.cwd = m.repository("shop", "https://example.com/shop.git")
        m.git(m.cwd, "config", "user.name", m.home.name)
    a("note", TEXT, "--global")
    a("note", "In the shop")
    a("note", "In the blog", cwd=a.repository("blog", "https://example.com/blog.git"))
    a.sync()
    b.sync()
    return a, b


def hits(m):
    return m.json("recall", ".", "--all")["hits"]


def notes(m):
    return {hit["id"]: hit["text"] for hit in hits(m)}


def parents(hub):
    return hub.peers[0].git(hub.path, "log", "-1", "--format=%P", hub.head()).split()


@pytest.mark.parametrize("log", ["shop", "team"])
def test_a_move_adds_one_ordinary_commit(hub, pair, log):
    a, b = pair
    a("share")
    for m in (b, a):  # each records where its clone is
        m("sync")
    before = hub.head()
    a("move", "g0", log)
    a("sync")
    after = hub.head()
    assert parents(hub) == [before]
    b("sync")
    a("sync")
    assert hub.head() == after
    assert "was moved to " in b("zoom", "g0", cwd=b.home)


def test_a_move_out_of_the_team_adds_one_ordinary_commit(hub, pair):
    a, _ = pair
    a("share")
    a("note", "--team", "Ours")
    a("sync")
    before = hub.head()
    a("move", "team:0", "global")
    a("sync")
    assert parents(hub) == [before]


def test_another_machine_can_undo_a_move(hub, pair):
    a, b = pair
    a("move", "g0", "shop")
    hub.converge(a, b)
    b("restore", "g0")
    b("sync")
    a("sync")
    assert notes(a)["g0"] == TEXT


@pytest.mark.parametrize("named", ["g0", "shop:1", "blog:1"])
def test_another_machine_erases_any_copy(hub, pair, named):
    a, b = pair
    a("move", "g0", "shop")
    a("move", "shop:1", "blog")
    hub.converge(a, b)
    b("erase", named, "--yes")
    hub.converge(b, a)
    assert holders(hub, "walrus") == [] and notes(a) == notes(b) == OTHERS


@either_order
@pytest.mark.parametrize("moves", [1, 2])
def test_one_moves_it_while_the_other_erases_it(hub, pair, order, moves):
    a, b = pair
    a("move", "g0", "shop")
    if moves == 2:
        a("move", "shop:1", "blog")
    b("erase", "g0", "--yes")
    hub.converge(*pair[::order])
    assert holders(hub, "walrus") == [] and notes(a) == notes(b) == OTHERS


@either_order
def test_one_moves_the_copy_on_while_the_other_erases_the_original(hub, pair, order):
    a, b = pair
    a("move", "g0", "shop")
    hub.converge(a, b)
    a("move", "shop:1", "blog")
    b("erase", "g0", "--yes")
    hub.converge(*pair[::order])
    assert holders(hub, "walrus") == [] and notes(a) == notes(b) == OTHERS


@either_order
@pytest.mark.parametrize("has_synced", [True, False])
@pytest.mark.parametrize("named", ["g0", "shop:1"])
def test_two_move_it_to_different_logs(hub, pair, order, has_synced, named):
    a, b = pair
    a("move", "g0", "shop")
    b("move", "g0", "blog")
    if has_synced:
        for m in (*pair[::order], *pair[::order]):
            m.sync()
        assert notes(a) == notes(b) == OTHERS | {"shop:1": TEXT, "blog:1": TEXT}
    a("erase", named, "--yes")
    hub.converge(*pair[::order])
    assert holders(hub, "walrus") == [] and notes(a) == notes(b) == OTHERS


def test_the_mover_need_never_come_back(hub, pair):
    a, b = pair
    a("move", "g0", "blog")
    a("sync")
    b("erase", "g0", "--yes")
    b("sync")
    assert holders(hub, "walrus") == ["a"]


@either_order
def test_one_moves_it_to_the_team_while_the_other_erases_it(hub, pair, order):
    a, b = pair
    a("share")
    a("move", "g0", "team")
    b("erase", "g0", "--yes")
    for m in (*pair[::order], *pair[::order]):
        m.sync()
    (command,) = re.findall(r"#team:0 is a copy .* To erase it too: (.*)", a("wake"))
    assert command in a.fails("doctor")
    assert a.shell(command + " --yes", cwd=a.cwd).returncode == 0
    assert holders(hub, "walrus") == [] and notes(a) == OTHERS
    assert not any(TEXT in path.read_text() for path in a.cwd.glob(".memo/*/*"))


@either_order
@pytest.mark.parametrize("moves", [1, 2])
def test_one_moves_it_while_the_other_replaces_it(hub, pair, order, moves):
    a, b = pair
    a("move", "g0", "shop")
    if moves == 2:
        a("move", "shop:1", "blog")
    b("note", "It sleeps at night", "--global", "--replaces", "g0")
    hub.converge(*pair[::order])
    for m in pair:
        wake = m("wake", "--all")
        assert "It sleeps at night" in wake and TEXT not in wake


def test_two_move_it_to_different_logs_while_a_third_forgets_it(hub, pair):
    a, b = pair
    (c,) = hub.join("c")
    a("move", "g0", "shop")
    b("move", "g0", "blog")
    c("forget", "g0")
    for m in (a, b, c, a, b, c):
        m.sync()
    assert TEXT not in c("wake", "--all")
