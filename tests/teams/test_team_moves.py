"""A note that was moved to a team's log, and the checkouts that have it or lack it."""

import re

import pytest
from support.team import commit, shared_text

TEXT = "The walrus sleeps at noon"


def pull(m, other):
    m.git(m.cwd, "pull", "--no-rebase", "--no-edit", other.cwd, "main")


def team_caches(m):
    return {path.name.partition(".")[0] for path in m.state.glob("cache/*/team-*")}


@pytest.fixture
def ada(m):
    """She has moved shop:0 to the team, and has committed that."""
    m.cwd = m.repository("shop", "https://example.com/shop.git")
    m.git(m.cwd, "config", "user.name", "Ada")
    m("share")
    commit(m)
    m.git(m.cwd, "branch", "before")
    m("note", TEXT)
    m("move", 0, "team")
    commit(m)
    return m


@pytest.fixture
def bob(machine, ada):
    bob = machine("bob")
    bob.git(bob.home, "clone", ada.cwd, "shop")
    bob.cwd = bob.home / "shop"
    bob.git(bob.cwd, "config", "user.name", "Bob")
    return bob


def worktree(m, name):
    """A new work tree, in which memo has read and indexed the team's log."""
    folder = m.home / name
    m.git(m.cwd, "worktree", "add", "-b", name, folder)
    assert TEXT in m("wake", cwd=folder) and TEXT in m("search", "walrus", cwd=folder)
    return folder


@pytest.mark.parametrize("where", ["home", "another branch"])
def test_a_copy_out_of_reach_is_named_until_it_is_erased(ada, where):
    ada.git(ada.cwd, "switch", "before")
    folder = ada.home if where == "home" else ada.cwd
    assert "may have a copy in its team log" in ada(
        "erase", "shop:0", "--yes", cwd=folder
    )
    ada.git(ada.cwd, "switch", "main")
    assert TEXT in shared_text(ada)
    notice = r"#team:0 is a copy of a note that was erased\. To erase it too: (.*)"
    (command,) = re.findall(notice, ada("wake"))
    assert command in ada("wake") and command in ada.fails("doctor")
    assert ada.shell(command + " --yes", cwd=ada.cwd).returncode == 0
    assert "walrus" not in shared_text(ada) and ada.files_holding("walrus") == []
    assert "is a copy" not in ada("wake") + ada("doctor")


def test_a_teammates_erasure_takes_the_hidden_original_at_the_next_wake(ada, bob):
    bob("erase", "team:0", "--yes")
    commit(bob)
    pull(ada, bob)
    assert "walrus" not in ada("wake")
    assert ada.files_holding("walrus") == []
    assert "erased" in ada.fails("restore", "shop:0")


@pytest.mark.parametrize(
    "moves",
    [[("blog:0", "team")], [("blog:0", "global"), ("g0", "team")]],
    ids=["from another project", "through the global log"],
)
def test_a_teammates_erasure_follows_every_earlier_move(ada, bob, moves):
    ada("note", "The narwhal dives", cwd=ada.repository("blog"))
    for note, log in moves:
        ada("move", note, log)
    commit(ada)
    pull(bob, ada)
    bob("erase", "team:1", "--yes")
    commit(bob)
    pull(ada, bob)
    assert TEXT in ada("wake")
    assert ada.files_holding("narwhal") == []


def test_a_teammates_move_is_no_erasure(ada, bob):
    bob("move", "team:0", "global")
    commit(bob)
    pull(ada, bob)
    assert "walrus" not in ada("wake") + shared_text(ada)
    ada("restore", "shop:0")
    assert TEXT in ada("wake") and TEXT in bob("wake")


def test_a_teammates_erasure_takes_a_copy_that_was_moved_out_meanwhile(ada, bob):
    ada("move", "team:0", "global")
    commit(ada)
    bob("erase", "team:0", "--yes")
    commit(bob)
    pull(ada, bob)
    assert "walrus" not in ada("wake")
    assert ada.files_holding("walrus") == []


def test_the_original_outlives_a_copy_that_git_takes_away(ada):
    ada.git(ada.cwd, "reset", "--hard", "before")
    assert f"not in this checkout] {TEXT}" in ada("wake")
    ada("move", "shop:0", "team")
    assert ada("wake").count(TEXT) == 1 and TEXT in shared_text(ada)


@pytest.mark.parametrize("named", ["team:0", "shop:0"])
def test_erased_text_leaves_the_caches_of_a_removed_work_tree(ada, named):
    ada.git(ada.cwd, "worktree", "remove", worktree(ada, "side"))
    ada("erase", named, "--yes")
    assert ada.files_holding("walrus") == []


@pytest.mark.parametrize("is_removed", [True, False])
def test_a_teammates_erasure_leaves_the_caches_of_other_work_trees(
    ada, bob, is_removed
):
    folder = worktree(bob, "side")
    if is_removed:
        bob.git(bob.cwd, "worktree", "remove", folder)
    ada("erase", "team:0", "--yes")
    commit(ada)
    pull(bob, ada)
    bob("wake")
    assert bob.files_holding("walrus") == []


def test_the_caches_of_removed_work_trees_do_not_pile_up(ada):
    ada("wake")
    worktree(ada, "kept")
    wanted = team_caches(ada)
    assert len(wanted) == 2
    for number in range(4):
        ada.git(ada.cwd, "worktree", "remove", worktree(ada, f"side{number}"))
        assert len(team_caches(ada)) <= 3
    ada("note", "--team", "One more")
    ada("wake")
    assert team_caches(ada) == wanted
