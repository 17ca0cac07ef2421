"""This script and memo 0.2.0 move and erase notes through one remote."""

import pytest

TEXT = "The walrus sleeps at noon"
either_order = pytest.mark.parametrize("order", [1, -1], ids=["old first", "new first"])


@pytest.fixture
def pair(hub, released_launcher):
    """The release and this script, in step. The note is g0."""
    old, new = hub.machine("old", init=False), hub.machine("new")
    old.launcher = released_launcher
    old("init")
    for m in (old, new):
        m.cwd = m.repository("shop", "https://example.com/shop.git")
    new("note", TEXT, "--global")
    new("note", "In the shop")
    blog = new.repository("blog", "https://example.com/blog.git")
    new("note", "In the blog", cwd=blog)
    for m in (new, old):
        m("sync", hub.url)
    return old, new


def come_to_rest(hub, machines):
    for _ in range(4):
        heads = {hub.head()}
        for m in machines:
            m("sync")
            heads.add(hub.head())
        if len(heads) == 1:
            return
    pytest.fail("the machines never stop pushing")


def shown(m):
    commands = [["wake", "--all"], ["recall", ".", "--all"], ["export"]]
    return "".join(m(*words) for words in commands)


def assert_erased(hub, pair):
    for m in pair:
        assert "walrus" not in shown(m) and "In the blog" in shown(m)
        assert not m.holds("walrus")
    assert not hub.holds("walrus")


@pytest.mark.parametrize("mover", [0, 1], ids=["old moves", "new moves"])
@pytest.mark.parametrize("eraser", [0, 1], ids=["old erases", "new erases"])
def test_one_moves_it_and_then_one_erases_the_copy(hub, pair, mover, eraser):
    pair[mover]("move", "g0", "shop")
    come_to_rest(hub, pair)
    for m in pair:
        assert m("wake", "--all").count(TEXT) == 1
        assert TEXT not in m("wake", cwd=m.home)
        m("doctor")
    pair[eraser]("erase", "shop:1", "--yes")
    come_to_rest(hub, pair)
    assert_erased(hub, pair)


@either_order
@pytest.mark.parametrize("mover", [0, 1], ids=["old moves", "new moves"])
def test_one_moves_it_while_the_other_erases_it(hub, pair, order, mover):
    pair[mover]("move", "g0", "shop")
    pair[1 - mover]("erase", "g0", "--yes")
    come_to_rest(hub, pair[::order])
    assert_erased(hub, pair)


@pytest.mark.parametrize("named", ["g0", "shop:1", "blog:1"])
def test_they_move_it_to_different_logs(hub, pair, named):
    old, new = pair
    old("move", "g0", "shop")
    new("move", "g0", "blog")
    come_to_rest(hub, pair)
    assert new("wake", "--all").count(TEXT) == 2
    new("erase", named, "--yes")
    new("sync")
    old("sync")
    assert "walrus" not in shown(old)
    come_to_rest(hub, pair)
    assert_erased(hub, pair)


@either_order
@pytest.mark.parametrize("eraser", [0, 1], ids=["old erases", "new erases"])
def test_an_erased_project_leaves_the_other_machines_arrivals(hub, pair, order, eraser):
    pair[eraser]("project", "erase", "shop", "--yes")
    pair[1 - eraser].fill(1, "Dated long ago", day="2020-01-01")
    come_to_rest(hub, pair[::order])
    for m in pair:
        assert "Dated long ago" in m("wake") and not m.holds("In the shop")
    assert not hub.holds("In the shop")


def test_a_note_that_left_an_erased_project_stays(hub, pair):
    old, new = pair
    new("move", "shop:0", "global")
    new("project", "erase", "shop", "--yes")
    come_to_rest(hub, pair)
    for m in pair:
        assert "In the shop" in m("wake", cwd=m.home)


def test_the_release_erasing_a_project_leaves_a_note_that_had_moved_out(hub, pair):
    old, new = pair
    new("move", "shop:0", "global")
    come_to_rest(hub, pair)
    old("project", "erase", "shop", "--yes")
    come_to_rest(hub, pair)
    for m in pair:
        assert "In the shop" in m("wake", cwd=m.home)


def test_settings_travel_both_ways(hub, pair):
    old, new = pair
    for m, value in [(new, 50), (old, 60), (new, 70), (old, "")]:
        m("config", f"WAKE_LINES={value}")
        come_to_rest(hub, pair)
        for each in pair:
            assert f"WAKE_LINES={value or 96}" in each("config").split()


def test_the_release_syncs_again_after_an_erasure_in_an_ordinary_commit(hub, pair):
    old, new = pair
    new.git(hub.path, "config", "receive.denyNonFastForwards", "true")
    new("erase", "g0", "--yes")
    new("sync")
    old("note", "From the release")
    come_to_rest(hub, pair)
    assert "walrus" not in shown(old) and "From the release" in shown(new)
    assert "history still holds" in new("sync")
    new.git(hub.path, "config", "receive.denyNonFastForwards", "false")
    come_to_rest(hub, pair)
    assert not hub.holds("walrus") and not new.holds("walrus")
