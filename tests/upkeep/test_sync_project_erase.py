"""`project erase` destroys what the eraser had, and names what arrives afterwards."""

import json
import re

import pytest
from support.reading import everything
from support.remote import either_order, holders

LATE = r"When shop\S* was erased, (\d+) items? had not been synced yet.* too: (.*)"


@pytest.fixture
def pair(hub):
    """Two machines in step, in clones of the shop."""
    a, b = hub.join("a", "b")
    for m in (a, b):
        m.cwd = m.repository("shop", "https://example.com/shop.git")
    a("note", "The walrus is in the shop")
    a("note", "The heron is global", "--global")
    a.sync()
    b.sync()
    return a, b


def sync_twice(machines):
    """Return what each machine's syncs said."""
    said = dict.fromkeys(machines, "")
    for m in (*machines, *machines):
        said[m] += m("sync")
    return said


@either_order
def test_later_arrivals_stay_and_are_named_with_their_command(hub, pair, order):
    a, b = pair
    a("project", "erase", "shop", "--yes")
    b("move", "g0", "shop")
    b("import", "-", stdin="2020-01-01 The heron is old\n")
    turn = {"session": "s", "role": "user", "text": "The heron spoke"}
    b("import", "-", stdin=json.dumps(turn | {"time": "2020-01-01"}))
    said = sync_twice(pair[::order])
    for m in pair:
        said[m] += m("sync") + m("wake") + m("wake")
        assert everything(m) == [
            f"The heron {end}" for end in ("is global", "is old", "spoke")
        ]
        ((count, command),) = re.findall(LATE, said[m])
        assert count == "3" and command in m("project") and command in m("doctor")
    assert holders(hub, "walrus") == []

    assert a.shell(command + " --yes").returncode == 0
    hub.converge(a, b)
    assert holders(hub, "heron") == []
    assert not any(re.search(LATE, m("project") + m("doctor")) for m in pair)


def test_after_a_sync_in_the_background_one_wake_names_them(pair):
    a, b = pair
    a("project", "erase", "shop", "--yes")
    a("sync")
    b("note", "The heron came late")
    b.skip_the_minute()
    b("sync", "--background")
    b.is_automatic = False
    assert re.search(LATE, b("wake", cwd=b.home))
    assert not re.search(LATE, b("wake") + b("sync"))


def test_what_was_synced_but_not_to_the_eraser_stays_and_is_named(pair):
    a, b = pair
    b("note", "The heron came late")
    b("sync")
    a("project", "erase", "shop", "--yes")
    sync_twice(pair)
    for m in pair:
        assert everything(m) == ["The heron came late", "The heron is global"]
        assert re.search(LATE, m("project"))[1] == "1"


def test_a_note_written_after_hearing_of_it_is_not_named(hub, pair):
    a, b = pair
    a("project", "erase", "shop", "--yes")
    a("note", "A fresh start")
    hub.converge(a, b)
    b.fill(1, "Dated long ago", day="2020-01-01")
    said = sync_twice([b, a])
    for m in pair:
        assert everything(m) == [
            "A fresh start",
            "Dated long ago",
            "The heron is global",
        ]
        assert not re.search(LATE, said[m] + m("wake") + m("project") + m("doctor"))


def test_many_arrivals_are_named_with_one_short_command(hub, pair):
    a, b = pair
    a("project", "erase", "shop", "--yes")
    b.fill(30, "walrus {}")
    ((count, command),) = re.findall(LATE, sync_twice(pair)[b])
    assert count == "30" and " project erase shop" in command
    assert b.shell(command + " --yes").returncode == 0
    hub.converge(b, a)
    assert holders(hub, "walrus") == [] and everything(a) == ["The heron is global"]


def test_the_original_of_a_note_that_moved_in_goes_too(hub, pair):
    a, b = pair
    a("move", "g0", "shop")
    assert "1 linked note in other logs" in a("project", "erase", "shop")
    a("project", "erase", "shop", "--yes")
    hub.converge(a, b)
    assert holders(hub, "heron") == holders(hub, "walrus") == []


def test_a_note_that_moved_out_stays(hub, pair):
    a, b = pair
    a("move", "shop:0", "global")
    hub.converge(a, b)
    b("project", "erase", "shop", "--yes")
    hub.converge(b, a)
    for m in pair:
        assert everything(m) == ["The heron is global", "The walrus is in the shop"]
        assert not any("project-" in str(p.parent) for p in m.files_holding("walrus"))


@either_order
def test_a_note_that_the_eraser_had_goes_though_it_moved_out_since(hub, pair, order):
    a, b = pair
    a("project", "erase", "shop", "--yes")
    b("move", "shop:0", "global")
    assert hub.converge(*pair[::order]) == {"The heron is global"}
    assert holders(hub, "walrus") == []
