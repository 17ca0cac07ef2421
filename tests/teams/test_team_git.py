"""A team's log follows the branch, through whatever git does with it."""

import pytest
from support.team import (
    clone,
    commit,
    fill,
    git,
    is_clean,
    share,
    shared_text,
    tell,
    texts,
    unshared,
)

WAYS = ["merge", "rebase", "merge --squash"]


@pytest.fixture
def ada(m):
    tell(share(m), "Base")
    commit(m)
    return m


def work(m, branch, *notes):
    if branch not in git(m, "branch").split():
        git(m, "branch", branch, "main")
    git(m, "checkout", branch)
    tell(m, *notes)
    commit(m)


def join(m, way, branch):
    """A conflict fails."""
    git(m, *way.split(), branch)
    if "squash" in way:
        git(m, "commit", "--allow-empty", "-m", "Squash")


def test_what_a_checkout_takes_away_stays_away(ada, machine):
    work(ada, "side", "Walrus")
    bob = clone(machine("bob"), ada)
    assert "Walrus" in bob("search", "walrus")
    git(bob, "checkout", "main")
    for words in ("wake", "search walrus", "recall .", "note Mine", "doctor --repair"):
        assert "Walrus" not in bob(*words.split())
    assert is_clean(bob)
    git(bob, "checkout", "side")
    assert texts(bob) == ["Base", "Walrus", "Mine"] and is_clean(bob)


@pytest.mark.parametrize("way", WAYS)
def test_two_branches_and_a_fork_come_together(ada, machine, way):
    bob = clone(machine("bob"), ada)
    for m, branch in (ada, "side"), (bob, "fork"), (ada, "main"):
        work(m, branch, *[f"{branch} {n}" for n in range(8)])
        m("pin", "team:0")
        m.pay_naps()
        commit(m)
    git(ada, "fetch", bob.cwd, "fork:fork")
    join(ada, way, "side")
    join(ada, way, "fork")
    git(bob, "fetch")
    git(bob, "checkout", "origin/main")
    assert len(set(texts(ada))) == 25 and ada("wake") == bob("wake")
    tell(bob, "Newest")
    assert texts(bob) == [*texts(ada), "Newest"] and is_clean(ada)


def test_the_longer_side_keeps_its_ids_and_summaries(ada):
    work(ada, "side", "Late")
    work(ada, "main", *[f"main {n}" for n in range(15)])
    ada.pay_naps()
    commit(ada)
    before = texts(ada)
    git(ada, "merge", "side")
    assert texts(ada) == [*before, "Late"] and ada.pay_naps() == 0


def test_two_branches_can_each_start_the_log(m):
    m.cwd = m.repository("shop")
    git(m, "commit", "--allow-empty", "-m", "Start")
    for branch in ("side", "main"):
        git(m, "checkout", "-B", branch, "main")
        m("share")
        work(m, branch, f"On {branch}")
    git(m, "merge", "side")
    assert sorted(texts(m)) == ["On main", "On side"]


@pytest.mark.parametrize("way", WAYS)
def test_work_goes_on_on_a_branch_that_was_squashed(ada, way):
    work(ada, "side", "First")
    work(ada, "main", "Other")
    join(ada, "merge --squash", "side")
    git(ada, "checkout", "side")
    assert texts(ada) == ["Base", "First"] and unshared(ada) == ["Other"]
    ada("note", "--team", "Second", "--replaces", "team:1")
    commit(ada)
    join(ada, way, "main")
    assert sorted(texts(ada)) == ["Base", "Other", "Second"]


def test_erased_text_that_a_merge_brings_back_is_hidden_and_reported(ada):
    work(ada, "side", "Walrus")
    git(ada, "checkout", "main")
    join(ada, "merge --squash", "side")
    git(ada, "checkout", "side")
    ada("erase", "team:1", "--yes")
    commit(ada)
    git(ada, "merge", "main")
    assert "Walrus" in shared_text(ada) and texts(ada) == ["Base"]
    path, _, _ = ada.fails("doctor").partition(" may hold")
    git(ada, "rm", path)
    assert "Walrus" not in shared_text(ada) and "no damage" in ada("doctor")


@pytest.mark.parametrize("way", WAYS)
def test_both_sides_can_erase_a_note(ada, way):
    work(ada, "side", "Side")
    for branch in ("side", "main"):
        git(ada, "checkout", branch)
        ada("erase", "team:0", "--yes")
        commit(ada)
    join(ada, way, "side")
    assert texts(ada) == ["Side"]


def test_a_summary_from_another_branch_does_not_show_erased_text(ada):
    work(ada, "main", *[f"main {n}" for n in range(15)])
    ada("note", "--team", "The walrus", "--replaces", "team:0")
    commit(ada)
    git(ada, "checkout", "-b", "side")
    ada("nap", "team:0-7", "Now the walrus")
    commit(ada)
    git(ada, "checkout", "main")
    ada("erase", "team:16", "--yes")
    commit(ada)
    git(ada, "merge", "side")
    assert "walrus" not in ada("zoom", "team:0-15")


def test_cherry_pick_and_revert_leave_no_gap(ada):
    for text in ("One", "Two", "Three"):
        work(ada, "side", text)
    git(ada, "checkout", "main")
    git(ada, "cherry-pick", "side")
    assert "#team:1" in ada("recall", "Three") and "no damage" in ada("doctor")
    git(ada, "merge", "side")
    assert texts(ada) == ["Base", "One", "Two", "Three"]
    git(ada, "revert", "--no-edit", "side~1")
    tell(ada, "Four")
    assert texts(ada) == ["Base", "One", "Three", "Four"] and unshared(ada) == ["Two"]


def test_a_reverted_correction_gives_the_old_note_back(ada):
    ada("note", "--team", "Wrong", "--replaces", "team:0")
    commit(ada)
    assert texts(ada) == ["Wrong"]
    git(ada, "revert", "--no-edit", "HEAD")
    assert texts(ada) == ["Base"] and unshared(ada) == ["Wrong"]


def test_line_endings_change_nothing(ada, machine):
    tell(ada, *[f"Line\nand line {n}" for n in range(16)])
    ada.pay_naps()
    commit(ada)
    bob = clone(machine("bob"), ada, options=["-c", "core.autocrlf=true"])
    assert b"\r\n" in (bob.cwd / ".memo/team.txt").read_bytes()
    assert bob.json("wake") == ada.json("wake")
    assert bob.pay_naps() == 0 and is_clean(bob)


def test_each_work_tree_has_its_own(ada):
    git(ada, "worktree", "add", "-b", "side", other := ada.home / "other")
    ada("note", "--team", "Over there", cwd=other)
    assert "Over there" in ada("wake", cwd=other)
    assert texts(ada) == ["Base"] and is_clean(ada)
    assert unshared(ada) == ["Over there"]


@pytest.mark.parametrize(
    "words",
    [
        "forget team:1",
        "pin team:1",
        "erase team:1 --yes",
        "move team:1 global",
        "note New --team --replaces team:1",
    ],
)
def test_an_id_that_a_checkout_has_renumbered_is_refused(ada, words):
    work(ada, "side", "Side")
    work(ada, "main", "Main")
    ada("wake")
    git(ada, "checkout", "side")
    assert "no longer means" in ada.fails(*words.split()) and is_clean(ada)


def test_a_summary_is_only_for_the_notes_that_it_was_written_from(ada):
    work(ada, "side", *[f"side {n}" for n in range(7)])
    work(ada, "main", *[f"main {n}" for n in range(7)])
    (due,) = ada.json("nap", "--every")["due"]
    git(ada, "checkout", "side")
    for id in (due["id"], "team:0-7"):
        assert "changed" in ada.fails("nap", id, "Of main")


def test_an_edited_note_voids_its_summary(m):
    paths = fill(share(m), 16)
    m.pay_naps()
    paths[0].write_text(paths[0].read_text().replace("theirs", "edited"))
    assert "about team:0-7" not in m("zoom", "team:0-15") and m.pay_naps() == 2


def test_a_note_that_a_branch_is_yet_to_bring_is_not_shared_again(ada):
    git(ada, "checkout", "-b", "side")
    ada("note", "--team", "Over there")
    commit(ada)
    git(ada, "checkout", "-")
    (line,) = [line for line in ada.json("wake")["lines"] if line.get("unshared")]
    assert "Branch 'side' has" in ada.fails("move", line["id"], "team")
