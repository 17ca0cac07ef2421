"""On one machine, a move links two notes, and erasing either follows the link."""

import itertools
import json
import re

import pytest

TEXT = "The walrus sleeps at noon"
LOGS = ["global", "shop", "team"]
ROUTES = [
    *itertools.permutations(LOGS, 2),
    ("shop", "blog"),
    ("shop", "team", "global"),
    ("global", "team", "global"),
    ("team", "shop", "team"),
    ("global", "blog", "shop", "team"),
]


@pytest.fixture
def m(m):
    """It works in the shop, which has a team's log, and it knows the blog too."""
    m.blog = m.repository("blog", "https://example.com/blog.git")
    m("note", "In the blog", cwd=m.blog)
    m.cwd = m.repository("shop", "https://example.com/shop.git")
    m.git(m.cwd, "config", "user.name", "Ada")
    m("share")
    m("note", "In the shop")
    return m


def current(m, pattern="walrus"):
    """The ids of the notes that `recall` finds, be they forgotten or not."""
    return [hit["id"] for hit in m.json("recall", pattern, "--all")["hits"]]


def travel(m, route, text=TEXT):
    """Write a note in the first log and move it along. Return each id that it had."""
    m("note", text, *{"global": ["--global"], "team": ["--team"]}.get(route[0], []))
    ids = current(m)
    for log in route[1:]:
        m("move", ids[-1], log)
        (id,) = current(m)
        ids.append(id)
    return ids


def team_files(m, text="walrus"):
    return [path for path in m.cwd.glob(".memo/*/*") if text in path.read_text("utf-8")]


@pytest.mark.parametrize("route", ROUTES, ids="-".join)
def test_only_the_last_copy_is_shown(m, route):
    *_, last = travel(m, route)
    assert last.startswith("g" if route[-1] == "global" else route[-1])
    for _ in ("with caches", "without"):
        assert m("wake", "--all").count(TEXT) == 1
        hits = m.json("search", "walrus", "--all")["hits"]
        assert [hit["id"] for hit in hits] == [last]
        m.drop_caches()
    assert len(team_files(m)) == (route[-1] == "team")
    m("doctor")


@pytest.mark.parametrize(
    "route, stop",
    [(route, stop) for route in ROUTES for stop in range(len(route))],
    ids=lambda value: str(value) if isinstance(value, int) else "-".join(value),
)
def test_erasing_any_copy_takes_them_all_and_nothing_else(m, route, stop):
    ids = travel(m, route)
    m("search", "walrus", "--all")
    if route[stop] == "team" and route[stop + 1 :]:  # its file is gone: a firm id
        ids[stop] = m.fails("erase", ids[stop], "--yes").split()[-2]
    m("erase", ids[stop], "--yes")
    assert m.files_holding("walrus") == team_files(m) == []
    assert current(m, ".") == ["blog:0", "shop:0"]
    m("doctor")


def test_the_preview_shows_every_copy_and_erases_none(m):
    ids = travel(m, ["global", "blog", "team"])
    assert m("erase", ids[1]).count(TEXT) == 3
    assert current(m) == ["team:0"]
    m("restore", ids[0])
    assert "g0" in current(m)


def test_a_long_note_and_the_summaries_of_each_copy_go(m):
    m("note", "walrus at length " * 50, "--global")
    m.fill(7, "global {}", cwd=m.home)
    m("nap", "g0-7", "A walrus in the global log")
    m("move", "g0", "shop")
    assert "A walrus in the global log" not in m("export")
    m.fill(6, "shop {}")
    m("nap", "shop:0-7", "A walrus in the shop")
    m("erase", "shop:1", "--yes")
    assert m.files_holding("walrus") == []


@pytest.mark.parametrize("log", ["global", "blog", "team"])
def test_restore_brings_back_the_original_with_its_pin(m, log):
    m("note", TEXT, "--pin")
    m("move", "shop:1", log)
    assert "was moved to #" in m("zoom", "shop:1")
    m("restore", "shop:1")
    pins = m.json("pin", "--all")["lines"]
    assert ("shop:1", TEXT) in [(line["id"], line["text"]) for line in pins]
    m("move", "shop:1", log)
    assert len(current(m)) == 1
    m("erase", *current(m), "--yes")
    assert m.files_holding("walrus") == team_files(m) == []


def test_a_restored_original_is_still_linked_to_its_copy(m):
    original, copy = travel(m, ["shop", "global"])
    m("restore", original)
    m("erase", copy, "--yes")
    assert m.files_holding("walrus") == []


def test_a_move_out_of_the_team_says_in_its_file_that_it_was_no_erasure(m):
    travel(m, ["team", "shop"])
    assert team_files(m) == [] and len(team_files(m, "moved=yes")) == 1
    assert TEXT in m("wake")


def test_a_range_leaves_what_has_moved_out_of_it(m):
    m.fill(3, "heron {}")
    m("move", "shop:2", "global")
    m("erase", "shop:1-3", "--yes")
    assert current(m, "heron") == ["g0"]
    assert m.files_holding("heron 0") == m.files_holding("heron 2") == []


@pytest.mark.parametrize("named", ["team:0", "shop:1"])
def test_a_team_file_that_was_edited_is_still_linked(m, named):
    travel(m, ["shop", "team"])
    (path,) = team_files(m)
    edited = path.read_text("utf-8").replace("at noon", "all day")
    path.unlink()
    path.write_text(edited, "utf-8")
    assert "The walrus sleeps all day" in m("wake")
    m("erase", named, "--yes")
    assert m.files_holding("walrus") == team_files(m) == []


def test_a_forgotten_note_with_the_same_text_in_another_project_stays(m):
    m("note", TEXT, cwd=m.blog)
    m("forget", "blog:1")
    m("note", TEXT, "--team")
    assert "blog" not in m("erase", "team:0", "--yes")
    m("restore", "blog:1")
    assert current(m) == ["blog:1"] and TEXT in m("wake", cwd=m.blog)


def test_a_forgotten_note_with_the_same_text_here_is_only_named(m):
    m("note", TEXT)
    m("forget", "shop:1")
    m("note", TEXT, "--team")
    reply = m("erase", "team:0", "--yes")
    assert current(m) == ["shop:1"]
    (command,) = re.findall(r"same words stay in 1 other item\. See: (.*)", reply)
    assert m.shell(command + " --yes").returncode == 0
    assert m.files_holding("walrus") == []


def test_a_teams_note_with_the_same_text_is_only_named(m):
    m("note", TEXT)
    m("forget", "shop:1")
    m("note", TEXT, "--team")
    assert "erase team:0@" in m("erase", "shop:1", "--yes")
    assert len(team_files(m)) == 1


def test_moving_a_note_does_not_link_it_to_one_with_the_same_text(m):
    m("note", TEXT, "--team")
    m("import", "-", stdin=f"2026-06-01 {TEXT}\n")
    (id,) = set(current(m)) - {"team:0"}
    m("move", id, "team")
    m("erase", id, "--yes")
    assert current(m) == ["team:0"]


def test_the_same_words_in_another_conversation_are_only_named(m):
    rows = [
        {"session": f"s{day}", "role": "user", "text": TEXT, "time": f"2026-06-0{day}"}
        for day in (1, 2)
    ]
    m("import", "-", stdin="\n".join(map(json.dumps, rows)))
    first, second = (hit["id"] for hit in m.json("search", "walrus")["hits"])
    assert "same words stay in 1 other item" in m("erase", first, "--yes")
    assert [hit["id"] for hit in m.json("search", "walrus")["hits"]] == [second]


def test_importing_a_file_again_does_not_bring_back_what_has_moved(m):
    path = m.home / "notes.txt"
    path.write_text(f"2026-06-01 {TEXT}\n")
    m("import", path)
    m("move", "shop:1", "global")
    assert m.json("import", path)["added"] == 0
    assert current(m) == ["g0"]


def test_a_restored_original_that_moves_again_revives_its_forgotten_copy(m):
    original, copy = travel(m, ["shop", "global"])
    m("forget", copy)
    m("restore", original)
    m("move", original, "global")
    lines = m.json("wake")["lines"]
    assert [line["id"] for line in lines if line["text"] == TEXT] == [copy]


def test_a_note_that_has_moved_outlives_a_project_that_the_release_erases(
    m, machine, released_launcher
):
    travel(m, ["shop", "global"])
    old = machine("old", memory=m.memory, init=False)
    old.launcher = released_launcher
    old("project", "erase", "shop", "--yes")
    reply = m("wake")
    assert TEXT in reply and "In the shop" not in reply
