"""Changes on branches, with git's reftable and with Jujutsu."""

import subprocess

import pytest
from support.branching import BOTH, MERGES, NEW, OLD, Checkout, new_shop
from support.paths import TOOLS


@pytest.fixture
def m(m):
    m.env["PATH"] = f"{TOOLS}/newgit/bin:{m.env['PATH']}"
    return m


@pytest.fixture
def shop(m):
    shop = new_shop(m, "--ref-format=reftable")
    assert (shop.folder / ".git/reftable").is_dir()
    return shop


@pytest.mark.parametrize("how", MERGES)
def test_with_a_reftable_a_change_is_open_until_the_merge(shop, how):
    shop.correct_on("feat")
    assert shop.wake() == BOTH
    shop.git("checkout", "feat")
    assert shop.wake() == NEW
    shop.git("checkout", "main")
    shop.merge(how)
    shop.git("branch", "-D", "feat")
    assert shop.wake() == NEW


def test_with_a_reftable_a_dropped_branch_is_asked_about(shop):
    shop.correct_on("feat")
    assert shop.wake() == BOTH
    shop.git("branch", "-D", "feat")
    shop.answer("undo")
    assert shop.wake() == OLD


def test_with_a_reftable_each_worktree_has_its_own_branch(shop):
    tree = shop.worktree("tree", "-b", "feat")
    tree("note", "Port 5544", "--replaces", 0)
    tree.commit("work")
    assert (tree.wake(), shop.wake()) == (NEW, BOTH)
    shop.merge("--squash")
    assert shop.wake() == NEW


def test_with_a_reftable_a_detached_worktree_counts_as_a_branch(shop):
    tree = shop.worktree("tree", "--detach")
    tree("note", "Port 5544", "--replaces", 0)
    tree.commit("work")
    assert tree.wake() == NEW
    assert ["on branch tree" in line for line in shop.wake()] == [True, True]
    shop.merge("--squash", tree.git("rev-parse", "HEAD"))
    assert shop.wake() == NEW


def test_with_a_reftable_a_failure_of_git_is_not_kept(shop):
    shop.correct_on("feat")
    shop.merge("--squash")
    assert shop.wake(env={"PATH": "", "GIT_CONFIG_COUNT": "junk"}) == BOTH
    assert shop.wake() == NEW


def test_with_a_reftable_a_failure_of_git_does_not_settle_a_change(shop):
    shop.git("checkout", "-b", "feat")
    shop.commit("work")
    failing = {"GIT_CONFIG_COUNT": "junk"}
    shop.m.run("note", "Port 5544", "--replaces", 0, cwd=shop.folder, env=failing)
    shop.git("checkout", "main")
    assert "Port 5433" in shop("wake")


def jj(m, folder, *words):
    env = {**m.env, "JJ_USER": "Test", "JJ_EMAIL": "test@example.com"}
    subprocess.run(["jj", *words], cwd=folder, env=env, check=True, capture_output=True)


@pytest.mark.parametrize("layout", ["--colocate", "--no-colocate"])
@pytest.mark.parametrize("has_remote", [False, True])
def test_a_second_jujutsu_workspace_has_the_projects_memory(m, layout, has_remote):
    first, second = Checkout(m, m.home / "shop"), Checkout(m, m.home / "second")
    jj(m, m.home, "git", "init", layout, "shop")
    if has_remote:
        jj(
            m,
            first.folder,
            "git",
            "remote",
            "add",
            "origin",
            "https://example.com/shop",
        )
    first("note", "Port 5433")
    jj(m, first.folder, "workspace", "add", "../second")
    assert second.wake() == OLD
    second("note", "Port 5544", "--replaces", 0)
    assert second.wake() == first.wake() == NEW
    assert "Port" not in m("wake")
