"""Open changes come through faults, exports and the release, and git runs nothing."""

import os
import shutil

import pytest
from support.branching import (
    BOTH,
    NEW,
    OLD,
    QUESTION,
    Checkout,
    new_shop,
    run_first,
    said,
)


@pytest.fixture
def shop(m):
    shop = new_shop(m)
    shop.correct_on("feat")
    return shop


def squash(shop):
    shop.commit("meanwhile")
    shop.merge("--squash")
    shop.git("branch", "-D", "feat")


def script(path, code):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{code}\n")
    path.chmod(0o700)
    return path


def with_failing_git(m, word):
    """An environment in which git fails, if it is given a word."""
    code = f'case "$*" in *{word}*) exit 128;; esac; exec {shutil.which("git")} "$@"'
    folder = script(m.home / "bin/git", code).parent
    return {"PATH": f"{folder}:{m.env['PATH']}"}


@pytest.mark.parametrize("word", ["", "rev-list", "merge-base", "diff-tree"])
def test_a_failure_of_git_decides_nothing_and_is_not_kept(m, shop, word):
    squash(shop)
    assert shop.wake(env=with_failing_git(m, word)) == BOTH
    assert shop.wake() == NEW


def test_without_git_a_branch_still_has_its_own_value(m, shop):
    shop.git("checkout", "feat")
    assert shop.wake(env=with_failing_git(m, "")) == NEW


def test_without_git_a_change_on_a_branch_is_still_open(m):
    shop = new_shop(m)
    shop.git("checkout", "-b", "feat")
    shop.commit("work")
    shop("note", "Port 5544", "--replaces", 0, env=with_failing_git(m, ""))
    shop.git("checkout", "main")
    assert shop.wake() == BOTH


def test_no_program_that_a_repository_names_is_run(m, shop):
    squash(shop)
    program = script(m.home / "bin/named", f"touch {m.home}/ran")
    (shop.folder / ".git/info/attributes").write_text("* diff=x filter=x\n")
    for name in """diff.external diff.x.command diff.x.textconv core.fsmonitor
            core.pager filter.x.clean filter.x.smudge gpg.program""".split():
        shop.git("config", name, program)
    shop.git("config", "log.showSignature", "true")
    assert shop.wake() == NEW and not (m.home / "ran").exists()
    shop.git("diff", "HEAD~")
    assert (m.home / "ran").exists()


def test_nothing_that_a_partial_clone_lacks_is_fetched(m, shop):
    blob = shop.git("rev-parse", "feat:after Port 5544")
    squash(shop)
    (shop.folder / ".git/objects" / blob[:2] / blob[2:]).unlink()
    program = script(m.home / "bin/named", f"touch {m.home}/ran")
    shop.git("remote", "add", "lazy", m.home / "nowhere")
    shop.git("config", "remote.lazy.promisor", "true")
    shop.git("config", "remote.lazy.uploadpack", program)
    assert shop.wake()[-2:] in (BOTH, NEW) and not (m.home / "ran").exists()
    with pytest.raises(AssertionError):
        shop.git("cat-file", "blob", blob)
    assert (m.home / "ran").exists()


def test_a_wake_changes_nothing_in_the_repository(shop):
    def stored():
        return {p: p.read_bytes() for p in shop.folder.rglob("*") if p.is_file()}

    squash(shop)
    before = stored()
    assert shop.wake() == NEW and stored() == before


@pytest.mark.parametrize("fate", ["open", "here", "merged", "gone"])
def test_a_read_only_home_with_no_caches_gives_the_same_answer(m, shop, fate):
    if fate == "merged":
        squash(shop)
    elif fate != "open":
        shop.git(*{"here": "checkout feat", "gone": "branch -D feat"}[fate].split())
    m.drop_caches()
    for path in [m.home / ".memo", *(m.home / ".memo").rglob("*")]:
        path.chmod(0o500 if path.is_dir() else 0o400)
    if os.geteuid() == 0:  # root obeys the modes only without CAP_DAC_OVERRIDE
        drop = "import ctypes; assert ctypes.CDLL(None).prctl(24, 1, 0, 0, 0) == 0"
        run_first(m, f"{drop}\nos.execv({m.launcher!r}, ['memo', *sys.argv[1:]])")
    wake = shop.wake()
    assert wake[-2:] == (NEW if fate in ("here", "merged") else BOTH)
    assert (QUESTION in wake[0]) == (fate == "gone")
    assert "Permission denied" in m.fails("note", "refused", cwd=shop.folder)


def test_no_cache_holds_one_checkouts_view(m, shop):
    for branch, shown in [("feat", NEW), ("main", BOTH)] * 2:
        shop.git("checkout", branch)
        assert shop.wake() == shown
        m.drop_caches()
        assert shop.wake() == shown


def test_a_note_cannot_pass_for_one_of_the_new_tags(shop):
    shop("note", "[conflicts with #0] [replaced by #1 on branch x] [on branch y] Hi")
    assert shop.wake()[-1].count("[") == shop.wake()[-1].count("\\[") == 3


# Export and import


def imported(shop, machine):
    """The same folder, on a machine that has only an export."""
    other = machine("other")
    other("import", "-", stdin=shop("export"))
    return Checkout(other, shop.folder)


@pytest.mark.parametrize("where", ["main", "feat"])
def test_an_open_change_is_imported_open(shop, machine, where):
    shop("note", "Releases are on Friday")
    shop.git("checkout", "feat")
    shop("forget", 2)
    shop.git("checkout", where)
    copy = imported(shop, machine)
    shop.git("checkout", "main")
    assert copy.wake() == [
        *BOTH,
        "#2 [forgotten on branch feat] Releases are on Friday",
    ]
    copy("import", "-", stdin=shop("export"))
    assert copy.wake() == shop.wake()
    squash(shop)
    assert copy.wake() == NEW


@pytest.mark.parametrize(("verdict", "then"), [("keep", NEW), ("undo", OLD)])
def test_a_verdict_is_imported(shop, machine, verdict, then):
    shop("settle", verdict, 1)
    assert imported(shop, machine).wake() == then


@pytest.mark.parametrize(("verdict", "then"), [("keep", NEW), ("undo", OLD)])
def test_a_later_export_brings_the_verdict(shop, machine, verdict, then):
    copy = imported(shop, machine)
    shop("settle", verdict, 1)
    copy("import", "-", stdin=shop("export"))
    assert copy.wake() == then


def test_a_conflict_is_imported(shop, machine):
    shop("note", "Port 6000", "--replaces", 0)
    shop("settle", "keep", 1)
    assert imported(shop, machine).wake() == [
        "#1 [conflicts with #2] Port 5544",
        "#2 [conflicts with #1] Port 6000",
    ]


# memo 0.2.0, in the same folder


@pytest.fixture
def release(shop, machine, released_launcher):
    old = machine("old", memory=shop.m.memory, init=False)
    old.launcher = released_launcher
    return Checkout(old, shop.folder)


def test_the_release_reads_an_open_change(shop, release):
    (line,) = release.wake()
    assert "[on branch feat] Port 5544 [#0 holds here: Port 5433]" in line
    assert "no damage" in release("doctor")
    release("note", "Prices are in cents")
    assert shop.wake() == [*BOTH, "#2 Prices are in cents"]


@pytest.mark.parametrize(("verdict", "port"), [("keep", "5544"), ("undo", "5433")])
def test_the_release_has_the_value_that_a_verdict_leaves(shop, release, verdict, port):
    shop("settle", verdict, 1)
    assert [line["text"] for line in release.json("wake")["lines"]] == [f"Port {port}"]
    assert "no damage" in release("doctor")


def test_a_correction_that_the_release_makes_on_a_branch_is_open(shop, release):
    shop("note", "Friday")
    release.correct_on("days", "Tuesday", replaces=2)
    assert shop.wake()[2:] == [
        "#2 [replaced by #3 on branch days] Friday",
        "#3 [on branch days] Tuesday",
    ]
    shop.merge("--squash", "days")
    assert shop.wake()[2:] == ["#3 Tuesday"]


def test_the_release_reads_a_team_log_with_quotations(shop, release):
    shop("share")
    shop("note", "--team", "We use pip")
    shop("note", "--team", "We use uv", "--replaces", "team:0")
    wake = "\n".join(said(release("wake")))
    assert wake.count("We use uv") == 1 and "pip" not in wake
    assert "no damage" in release("doctor")
