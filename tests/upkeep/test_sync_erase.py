"""After `erase`, the text leaves the remote's history and each machine's copy of it."""

import shutil

import pytest
from support.remote import SECRET, holders


@pytest.fixture
def pair(hub):
    """Two machines in step. The first has written the secret."""
    a, b = hub.join("a", "b")
    a("note", SECRET)
    a("note", "kept")
    a.sync()
    b.sync()
    return a, b


def test_a_long_note_and_its_summary_go(hub):
    a, b = hub.join("a", "b")
    a("note", "a long story " * 50 + "of Zanzibar")
    a.fill(7)
    hub.converge(a, b)
    b("nap", "0-7", "All about Zanzibar")
    hub.converge(b, a)
    assert holders(hub, "Zanzibar") == ["a", "b", "hub"]
    assert "The next sync takes it out" in a("erase", 0, "--yes")
    a("sync")
    assert holders(hub, "Zanzibar") == ["b"]
    assert len(hub.converge(b, a)) == 7 and holders(hub, "Zanzibar") == []


def test_the_author_is_offline_and_goes_on_writing(hub, pair):
    a, b = pair
    b.erase(SECRET)
    b("sync")
    assert holders(hub, "Zanzibar") == ["a"]
    a("note", "written offline")
    a("sync")
    assert holders(hub, "Zanzibar") == []
    assert hub.converge(a, b) == {"kept", "written offline"}


def test_the_remote_is_down_at_the_time(hub, pair):
    a, b = pair
    hub.go_down()
    b.erase(SECRET)
    b.fails("sync")
    assert not b.holds("Zanzibar")
    hub.come_back()
    assert hub.converge(b, a) == {"kept"} and holders(hub, "Zanzibar") == []


def test_an_erasure_that_races_a_push_loses_no_note(hub, pair):
    a, b = pair
    a("note", "meanwhile")
    b.erase(SECRET)
    b.before_next_push(a.sync_line())
    b("sync")
    assert hub.holds("meanwhile") and holders(hub, "Zanzibar") == ["a"]


@pytest.mark.parametrize("push", ["works", "loses a race", "fails"])
def test_a_remote_that_is_reset_to_before_the_erasure(hub, pair, push):
    a, b = pair
    old = hub.head()
    a.erase(SECRET)
    hub.converge(a, b)
    hub.reset(old)
    if push == "loses a race":
        a("note", "meanwhile")
        b.before_next_push(a.sync_line())
    if push == "fails":
        b.before_next_push(f"mv {hub.path} {hub.folder}/away")
        b.fails("sync")
        assert not b.holds("Zanzibar")
        hub.come_back()
    b("sync")
    assert holders(hub, "Zanzibar") == []


def test_a_whole_project_goes(hub):
    a, b = hub.join("a", "b")
    shops = [m.repository("shop", "https://example.com/shop.git") for m in (a, b)]
    a("note", SECRET, cwd=shops[0])
    hub.converge(a, b)
    a("note", "Zanzibar again, and unsent", cwd=shops[0])
    preview = b("project", "erase", "shop", cwd=shops[1])
    assert b.shell(preview.rpartition("run: ")[2]).returncode == 0
    hub.converge(b, a)
    assert not hub.holds(SECRET) and not a.holds(SECRET) and not b.holds(SECRET)


def test_the_users_reflogs_do_not_keep_it(hub, pair):
    a, b = pair
    a.git(a.home, "config", "--global", "core.logAllRefUpdates", "true")
    a("note", "one more")
    a("sync")
    a.erase(SECRET)
    a("sync")
    assert holders(hub, "Zanzibar") == ["b"]


def test_a_pack_that_a_killed_git_marked_as_kept_goes_too(hub, pair):
    a, b = pair
    (copy,) = b.copies()
    b.git(copy, "repack", "-a", "-d")
    for pack in copy.glob("objects/pack/*.pack"):
        pack.with_suffix(".keep").touch()
    b.erase(SECRET)
    b("sync")
    assert holders(hub, "Zanzibar") == ["a"]


def test_an_erasure_that_only_one_machine_remembers_is_not_pushed_for_ever(hub, pair):
    a, b = pair
    backup = shutil.copytree(a.memory, hub.folder / "backup")
    b.erase(SECRET)
    hub.converge(b, a)
    hub.empty()
    shutil.rmtree(a.memory)
    shutil.copytree(backup, a.memory)
    (c,) = hub.join("c")
    assert hub.converge(a, c) == {"kept"} and holders(hub, "Zanzibar") == []
