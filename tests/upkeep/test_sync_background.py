"""Sync by itself: after a write and around a wake, and never in a command's way."""

import os
import time

import pytest
from support.waiting import wait_until

import memo

pytestmark = pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="needs /proc")


def test_a_write_is_sent_and_a_wake_fetches_it(hub):
    a, b = hub.join("a", "b")
    a.skip_the_minute()
    a("note", "herons")
    a.settle()
    b.skip_the_minute()
    b("wake")
    b.settle()
    assert b.notes() == {"herons"}


def test_within_the_minute_a_wake_starts_nothing_and_writes_share_one_run(hub):
    (a,) = hub.join("a")
    a.skip_the_minute()
    a("note", "first")
    a.settle()
    began = int(a.state_file("next-sync").read_text())
    a("wake")
    assert a.is_idle()
    for number in range(3):
        a("note", f"later {number}")
    wait_until(lambda: len(a.processes()) == 1)
    assert int(a.state_file("next-sync").read_text()) == began + 60
    assert hub.holds("first") and not hub.holds("later")


def test_a_write_within_the_minute_is_sent_when_that_ends(hub):
    (a,) = hub.join("a")
    a.skip_the_minute()
    began = int(time.time()) - 58
    a.state_file("next-sync").write_text(str(began))
    a.state_file("sync-began").touch()
    a("note", "herons")
    a.settle()
    assert hub.holds("herons") and time.time() >= began + 60


def test_a_write_just_after_a_wake_does_not_put_off_the_wakes_run(hub):
    a, b = hub.join("a", "b")
    a("note", "herons")
    a("sync")
    b.hold_back()  # as that write does, before the wake's run has looked
    b("sync", "--background", timeout=10)
    assert b.notes() == {"herons"}


def test_a_clock_that_was_set_back_does_not_stop_it(hub):
    (a,) = hub.join("a")
    a.skip_the_minute()
    tomorrow = int(time.time()) + 86_400
    a.state_file("next-sync").write_text(str(tomorrow))
    a.state_file("sync-began").touch()
    os.utime(a.state_file("sync-began"), (tomorrow, tomorrow))
    a("note", "herons")
    a.settle()
    assert hub.holds("herons")


@pytest.mark.parametrize("step", ["ls-remote", "push"])
def test_no_command_waits_for_a_remote_that_hangs(hub, step):
    (a,) = hub.join("a")
    a.wrap_git(f'case "$*" in *" {step} "*) touch ~/hangs; sleep 100;; esac')
    a.skip_the_minute()
    a("note", "first", timeout=10)
    wait_until((a.home / "hangs").exists)
    for words in (["note", "second"], ["wake"], ["status"], ["erase", 0, "--yes"]):
        a(*words, timeout=10)


def test_a_git_that_hangs_is_ended_with_all_that_it_started(hub, monkeypatch):
    (a,) = hub.join("a")
    a.is_automatic = True
    a.wrap_git(f'case "$*" in *ls-remote*) HOME={a.home} sleep 100;; esac')
    monkeypatch.setenv("PATH", a.env["PATH"])
    monkeypatch.setattr(memo, "ANSWER_SECONDS", 0.5)
    with pytest.raises(memo.MemoError, match="no answer"):
        a.sync()
    wait_until(a.is_idle, 5)


def test_a_run_that_is_waiting_obeys_off(hub):
    (a,) = hub.join("a")
    a("note", "herons")
    a("sync", "--off")
    a.skip_the_minute()
    a.run("sync", "--background")
    assert not hub.holds("herons") and not a.state_file("sync-failure").exists()
