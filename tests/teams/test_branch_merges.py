"""memo learns from git what has become of a branch, and does not guess."""

import pytest
from support.branching import (
    BOTH,
    MERGES,
    NEW,
    OLD,
    QUESTION,
    GitHub,
    clone,
    new_shop,
    sync,
)


@pytest.fixture
def shop(m):
    return new_shop(m)


@pytest.fixture
def github(machine):
    return GitHub(machine("github", init=False))


def is_asked(shop):
    question, *notes = shop.wake()
    return QUESTION in question and notes == BOTH


@pytest.mark.parametrize("is_deleted", [False, True])
@pytest.mark.parametrize("how", MERGES)
def test_after_a_merge_the_new_value_stands_alone(shop, how, is_deleted):
    shop.correct_on("feat")
    assert shop.wake() == BOTH
    if how != "--ff-only":
        shop.commit("meanwhile")
    shop.merge(how)
    shop.commit("after Port 5544", "changed again")
    if is_deleted:
        shop.git("branch", "-D", "feat")
    assert shop.wake() == NEW


@pytest.mark.parametrize("how", MERGES)
@pytest.mark.parametrize("when", ["before", "after"])
def test_the_note_may_come_before_all_commits_or_after_them(shop, how, when):
    shop.git("checkout", "-b", "feat")
    if when == "after":
        shop.commit("work")
    shop("note", "Port 5544", "--replaces", 0)
    if when == "before":
        shop.commit("work")
    shop.git("checkout", "main")
    shop.merge(how)
    shop.git("branch", "-D", "feat")
    assert shop.wake() == NEW


def test_a_squash_is_seen_though_main_has_changed_the_lines_around_it(shop):
    shop.commit("config", "a\nb\nc\nd\ne")
    shop.git("checkout", "-b", "feat")
    shop("note", "Port 5544", "--replaces", 0)
    shop.commit("config", "a\nb\nc\nd\nE")
    shop.git("checkout", "main")
    shop.commit("config", "new\na\nb\nC\nd\ne")
    shop.merge("--squash")
    assert shop.wake() == NEW


def test_a_squash_is_seen_though_the_branch_has_gone_on(shop):
    shop.correct_on("feat")
    shop.merge("--squash")
    shop.git("checkout", "feat")
    shop.commit("more")
    shop.git("checkout", "main")
    assert shop.wake() == NEW


def test_a_change_after_the_squash_is_open(shop):
    shop.git("checkout", "-b", "feat")
    shop.commit("first")
    shop.git("checkout", "main")
    shop.merge("--squash")
    shop.git("checkout", "feat")
    shop("note", "Port 5544", "--replaces", 0)
    shop.commit("second")
    shop.git("checkout", "main")
    assert shop.wake() == BOTH


def test_a_squash_that_was_edited_is_asked_about(shop):
    shop.correct_on("feat")
    shop.git("merge", "--squash", "feat")
    shop.commit("after Port 5544", "as the reviewer wants it")
    shop.git("branch", "-D", "feat")
    assert is_asked(shop)


def test_a_branch_with_no_commits_is_never_taken_for_merged(shop):
    shop.git("checkout", "-b", "feat")
    shop("note", "Port 5544", "--replaces", 0)
    assert shop.wake() == NEW
    shop.git("checkout", "main")
    assert shop.wake() == BOTH
    shop.commit("meanwhile")
    shop.git("checkout", "feat")
    shop.git("rebase", "main")
    shop.git("checkout", "main")
    assert shop.wake() == BOTH
    shop.git("branch", "-d", "feat")
    assert is_asked(shop)


@pytest.mark.parametrize("has_commits", [False, True])
def test_a_rebase_that_is_started_from_main_leaves_the_branch_open(shop, has_commits):
    shop.git("checkout", "-b", "feat")
    shop("note", "Port 5544", "--replaces", 0)
    if has_commits:
        shop.commit("work")
    shop.git("checkout", "main")
    shop.commit("meanwhile")
    shop.git("rebase", "main", "feat")
    assert shop.wake() == NEW
    shop.git("checkout", "main")
    assert shop.wake() == BOTH


@pytest.mark.parametrize("where", ["feat", "main"])
def test_a_renamed_branch_is_followed(shop, where):
    shop.correct_on("feat")
    shop.git("checkout", where)
    shop.git("branch", "-m", "feat", "feature/port")
    shop.git("checkout", "main")
    assert shop.wake() == BOTH
    shop.git("checkout", "feature/port")
    assert shop.wake() == NEW
    shop.commit("more")
    shop.git("checkout", "main")
    shop.merge("--squash", "feature/port")
    assert shop.wake() == NEW


@pytest.mark.parametrize("how", MERGES)
def test_a_name_that_is_used_again_is_another_branch(shop, how):
    shop.correct_on("feat")
    shop.git("branch", "-D", "feat")
    shop.git("checkout", "-b", "feat")
    shop.commit("something else")
    assert is_asked(shop)
    shop.git("checkout", "main")
    shop.merge(how)
    assert is_asked(shop)


def test_a_verdict_on_a_dropped_branch_is_not_one_on_its_namesake(shop):
    shop.correct_on("feat")
    shop.git("branch", "-D", "feat")
    shop.correct_on("feat", "Port 6000")
    shop("settle", "undo", 1)
    shop.merge("--squash")
    assert shop.wake() == ["#2 Port 6000"]


def test_the_merge_of_a_branch_is_not_one_of_its_dropped_namesake(shop):
    shop.correct_on("feat")
    shop.git("branch", "-D", "feat")
    shop.correct_on("feat", "Port 6000")
    shop.merge("--squash")
    shop.answer("undo")
    assert shop.wake() == ["#2 Port 6000"]


def test_stacked_branches_are_merged_one_by_one(shop):
    shop.correct_on("feat")
    shop.git("checkout", "feat")
    shop.correct_on("next", "Port 6000", replaces=1)
    assert shop.wake() == [
        "#1 [replaced by #2 on branch next] Port 5544",
        "#2 [on branch next] Port 6000",
    ]
    shop.git("checkout", "next")
    assert shop.wake() == ["#2 Port 6000"]
    shop.git("checkout", "main")
    assert all("on branch" in line for line in shop.wake()) and len(shop.wake()) == 3
    shop.merge("--squash")
    assert shop.wake() == [
        "#1 [replaced by #2 on branch next] Port 5544",
        "#2 [on branch next] Port 6000",
    ]
    shop.git("rebase", "--onto", "main", "feat", "next")
    shop.git("checkout", "main")
    shop.merge("--squash", "next")
    assert shop.wake() == ["#2 Port 6000"]


@pytest.mark.parametrize("how", MERGES)
def test_the_top_of_a_stack_brings_the_changes_below_it(shop, how):
    shop.correct_on("feat")
    shop.git("checkout", "-b", "next", "feat")
    shop.commit("more")
    assert shop.wake() == NEW
    shop.git("checkout", "main")
    shop.merge(how, "next")
    shop.git("branch", "-D", "feat", "next")
    if how == "--squash" and is_asked(shop):  # no one patch is that of feat
        shop.answer("keep")
    assert shop.wake() == NEW


def test_a_note_that_is_written_during_a_rebase_belongs_to_the_branch(m, shop):
    shop.git("checkout", "-b", "feat")
    shop.commit("config", "ours")
    shop.git("checkout", "main")
    shop.commit("config", "theirs")
    with pytest.raises(AssertionError, match="CONFLICT"):
        shop.git("rebase", "main", "feat")
    shop("note", "Port 5544", "--replaces", 0)
    assert shop.wake() == NEW
    (shop.folder / "config").write_text("both\n")
    shop.git("add", "config")
    shop.git("-c", "core.editor=true", "rebase", "--continue")
    assert shop.wake() == NEW
    shop.git("checkout", "main")
    assert shop.wake() == BOTH
    shop.merge("--squash")
    assert shop.wake() == NEW


@pytest.mark.parametrize("is_cloned", [False, True])
def test_the_default_branch_may_be_called_develop(m, machine, is_cloned):
    if is_cloned:
        shop = clone(m, GitHub(machine("github", init=False), "develop").bare)
        shop("note", "Port 5433")
    else:
        shop = new_shop(m, "-b", "develop")
    shop.correct_on("feat")
    assert shop.wake() == BOTH
    shop.merge("--squash")
    assert shop.wake() == NEW
    shop("note", "Port 6000", "--replaces", 1)
    shop.git("checkout", "feat")
    assert shop.wake() == ["#2 Port 6000"]


def test_a_branch_that_becomes_the_origins_default_counts_as_merged(shop):
    shop.correct_on("feat")
    assert shop.wake() == BOTH
    shop.git("update-ref", "refs/remotes/origin/feat", "feat")
    shop.git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/feat")
    assert shop.wake() == NEW


# Worktrees


@pytest.mark.parametrize("how", [*MERGES, "never"])
def test_a_worktree_may_be_removed_before_the_next_wake(shop, how):
    tree = shop.worktree("tree", "-b", "feat")
    tree.commit("first")
    tree("note", "Port 5544", "--replaces", 0)
    tree.commit("second")
    assert (tree.wake(), shop.wake()) == (NEW, BOTH)
    if how != "never":
        shop.merge(how)
    shop.git("worktree", "remove", tree.folder)
    shop.git("branch", "-D", "feat")
    if how in ("never", "--squash") and is_asked(shop):  # its reflog went with it
        shop.answer("undo" if how == "never" else "keep")
    assert shop.wake() == (OLD if how == "never" else NEW)


@pytest.mark.parametrize("is_merged", [False, True])
def test_a_detached_worktree_counts_as_a_branch(shop, is_merged):
    tree = shop.worktree("tree", "--detach")
    tree("note", "Port 5544", "--replaces", 0)
    tree.commit("work")
    assert tree.wake() == NEW
    old, new = shop.json("wake")["lines"]
    assert old["changed_on"] == {new["branch"]: "1"} and "tree" in new["branch"]
    if is_merged:
        shop.merge("--squash", tree.git("rev-parse", "HEAD"))
        assert shop.wake() == NEW
    shop.git("worktree", "remove", tree.folder)
    if not is_merged:
        shop.answer("undo")
    assert shop.wake() == (NEW if is_merged else OLD)


def test_a_detached_checkout_has_the_changes_of_its_commit(shop):
    shop.correct_on("feat")
    for start, shown in ("feat", NEW), ("main", BOTH):
        tree = shop.worktree(f"at-{start}", "--detach")
        tree.git("checkout", "--detach", start)
        assert tree.wake() == shown


def test_what_is_left_of_a_half_removed_worktree_decides_nothing(shop):
    shop.correct_on("feat")
    shop.worktree("review", "--detach")
    for name in ("HEAD", "commondir", "gitdir"):
        (shop.folder / ".git/worktrees/review" / name).unlink()
    assert shop.wake() == BOTH
    shop.merge("--squash")
    assert shop.wake() == NEW


# Through GitHub, and on two machines


@pytest.fixture
def pushed(m, github):
    shop = clone(m, github.bare)
    shop("note", "Port 5433")
    shop.correct_on("feat")
    shop.git("push", "origin", "feat")
    return shop


@pytest.mark.parametrize("how", MERGES[1:])
def test_a_merge_at_github_is_seen_after_the_pull(github, pushed, how):
    github.commit("meanwhile")
    github.merge(how)
    github.commit("later")
    assert pushed.wake() == BOTH
    pushed.git("pull", "--ff-only", "--prune")
    pushed.git("branch", "-D", "feat")
    assert pushed.wake() == NEW


def test_a_branch_that_is_only_at_github_is_still_open(pushed):
    pushed.git("branch", "-D", "feat")
    assert pushed.wake() == BOTH


@pytest.mark.parametrize("end", ["squash", "keep", "undo"])
def test_a_machine_that_never_had_the_branch_agrees(m, machine, github, pushed, end):
    if end == "squash":
        github.merge("--squash")
    else:
        pushed.git("push", "origin", ":feat")
    other = clone(machine("other"), f"file://{github.bare}")
    sync(m.memory, other.m.memory)
    assert other.wake() == BOTH
    pushed.git("pull", "--ff-only", "--prune")
    pushed.git("branch", "-D", "feat")
    if end != "squash":
        pushed.answer(end)
    then = OLD if end == "undo" else NEW
    assert pushed.wake() == then
    sync(m.memory, other.m.memory)
    assert other.wake() == then


def test_opposite_verdicts_come_to_one_answer(m, machine, github, pushed):
    other = clone(machine("other"), github.bare)
    sync(m.memory, other.m.memory)
    pushed("settle", "keep", 1)
    other("settle", "undo", 1)
    sync(m.memory, other.m.memory)
    assert pushed.wake() == other.wake() and pushed.wake() in (OLD, NEW)


def test_a_verdict_outlasts_what_git_remembers(shop):
    shop.correct_on("feat")
    shop.merge("--squash")
    shop.git("branch", "-D", "feat")
    assert shop.wake() == NEW
    shop.git("reflog", "expire", "--expire=now", "--all")
    shop.git("gc", "--prune=now")
    shop.m.drop_caches()
    assert shop.wake() == NEW
