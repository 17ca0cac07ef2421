"""`memo sync` with real git and a remote in a folder: connecting, and keeping in step.

The `hub` fixture, which the other tests of sync share, is the `Hub` here.
"""

import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.remote import BRANCH, Hub, git

import memo


def test_a_new_machine_gets_everything(hub):
    a, b = hub.machine("a"), hub.machine("b")
    a.fill(8)
    a.pay_naps()
    a("note", "a long story " * 50, "--pin")
    shops = [m.repository("shop", "https://example.com/shop.git") for m in (a, b)]
    a("note", "The shop uses uv", cwd=shops[0])
    reply = a("sync", hub.url)
    assert "sent 10 notes" in reply and "keep that repository private" in reply
    assert "received 10 notes" in b("sync", hub.url)
    assert b("wake") == a("wake") and b.json("nap", "--every")["due"] == []
    assert "The shop uses uv" in b("wake", cwd=shops[1])
    assert not (b.memory / ".git").exists()


def test_three_machines_that_each_had_notes(hub):
    peers = [hub.machine(name) for name in "abc"]
    for peer in peers:
        peer("note", f"from {peer.home.name}")
        peer("sync", hub.url)
    assert hub.converge(*peers) == {"from a", "from b", "from c"}
    assert "received nothing; sent nothing" in peers[0]("sync")


def test_a_relative_path_works_from_any_folder(hub):
    a = hub.machine("a")
    a("sync", "../hub.git")
    a("note", "herons")
    a("sync", cwd="/")
    assert hub.holds("herons")


def test_a_push_that_loses_a_race_is_made_again(hub):
    a, b = hub.join("a", "b")
    a("note", "from a")
    b("note", "from b")
    a.before_next_push(b.sync_line())
    assert "received 1 note; sent 1 note" in a("sync")
    assert hub.holds("from a") and hub.holds("from b")


def test_machines_that_write_and_push_at_once(hub):
    def work(peer):
        for number in range(3):
            peer("note", f"{peer.home.name} {number}")
            peer("sync")

    peers = hub.join("a", "b", "c")
    with ThreadPoolExecutor() as pool:
        list(pool.map(work, peers))
    assert len(hub.converge(*peers)) == 9


def test_a_note_written_during_a_push_is_still_unsent(hub):
    (a,) = hub.join("a")
    a("note", "first")
    a.before_next_push(f"{a.launcher} note second")
    a("sync")
    assert a.json("status")["sync"]["unsent"] == {"notes": 1}
    assert "sent 1 note" in a("sync")


def test_status_and_doctor_while_the_remote_is_down(hub):
    (a,) = hub.join("a")
    hub.go_down()
    a("note", "herons")
    assert "unsent: 1 note" in a("status")
    assert f"Cannot sync with {hub.url}" in a.fails("sync")
    assert "does not appear to be a git repository" in a.json("status")["sync"]["error"]
    doctor = a.run("doctor")
    assert doctor.returncode and "Sync has failed" in doctor.stdout + doctor.stderr
    hub.come_back()
    a("sync")
    assert "unsent: nothing" in a("status") and "failed" not in a("doctor")


def test_the_wake_tells_of_a_failure_only_after_a_day(hub):
    (a,) = hub.join("a")
    hub.go_down()
    a.fails("sync")
    assert "Sync" not in a("wake")
    path = a.state_file("sync-failure")
    path.write_text(
        re.sub("since = .*", "since = 2020-02-03T12:00:00Z", path.read_text())
    )
    a.fails("sync")
    assert a("wake").count("Sync has failed since 2020-02-03") == 1
    hub.come_back()
    a("sync")
    assert "Sync" not in a("wake")


@pytest.mark.parametrize("mishap", ["emptied", "reset"])
def test_any_machine_refills_a_remote_that_lost_notes(hub, mishap):
    a, b = hub.join("a", "b")
    a("note", "first")
    a("sync")
    old = hub.head()
    a("note", "second")
    hub.converge(a, b)
    hub.empty() if mishap == "emptied" else hub.reset(old)
    b("sync")
    assert hub.join("c")[0].notes() == b.notes() == {"first", "second"}


def test_settings_are_merged_one_by_one(hub):
    a, b = hub.join("a", "b")
    a("config", "ENTRY_CHARS=100")
    b("config", "WAKE_LINES=50")
    assert "unsent: 1 other change" in b("status")
    hub.converge(a, b)
    for peer in (a, b):
        assert config_of(peer) == {"ENTRY_CHARS": "100", "WAKE_LINES": "50"}
    a("config", "WAKE_LINES=")
    b("config", "ENTRY_CHARS=200")
    hub.converge(a, b)
    assert config_of(a) == config_of(b) == {"ENTRY_CHARS": "200"}


def config_of(peer):
    return memo.read_pairs(f"{peer.memory}/config")


@pytest.mark.parametrize("name", ["config", "format.txt"])
def test_a_file_that_is_only_spelt_differently_is_not_pushed_for_ever(hub, name):
    a, b = hub.join("a", "b")
    a("config", "WAKE_LINES=50")
    hub.converge(a, b)
    path = b.memory / name
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    hub.converge(a, b)


def test_a_setting_taken_by_a_sync_that_failed_is_not_this_machines_own(hub):
    a, b = hub.join("a", "b")
    a("config", "WAKE_LINES=50")
    a("sync")
    b("note", "herons")
    b.before_next_push(f"mv {hub.path} {hub.folder}/away")
    b.fails("sync")
    hub.come_back()
    a("config", "WAKE_LINES=60")
    hub.converge(a, b)
    assert config_of(a) == config_of(b) == {"WAKE_LINES": "60"}


def test_connecting_again_does_not_bring_back_an_old_setting(hub):
    a, b = hub.join("a", "b")
    a("config", "WAKE_LINES=50")
    hub.converge(a, b)
    a("config", "WAKE_LINES=60")
    a("sync")
    b("sync", hub.url)
    assert config_of(b) == {"WAKE_LINES": "60"}


def test_a_large_file_grows_by_its_last_piece(hub):
    a, b = hub.join("a", "b")
    a.fill(6000)
    a("sync")
    assert sum("/notes-" in path for path in hub.paths()) == 3
    assert "received 6,000 notes" in b("sync")
    old = hub.head()
    a("note", "one more")
    a("sync")
    changed = git(hub.path, "diff-tree", "-r", "--name-only", old, BRANCH).split()
    assert [path[-6:] for path in changed] == ["+00002"]
    b("erase", 3000, "--yes")
    for peer in (b, a, b):
        peer("sync")
    assert not hub.holds("note 3000") and hub.holds("note 3001")
    assert "one more" in b("wake") and "no damage" in b("doctor")


def test_a_cloned_machine_carries_on_beside_its_original(hub):
    (a,) = hub.join("a")
    a("note", "before")
    subprocess.run(["cp", "-a", a.home, hub.folder / "b"], check=True)
    b = hub.machine("b", init=False)
    b("sync", hub.url)  # its home has another path, so it is not connected yet
    a("note", "from a")
    b("note", "from b")
    assert hub.converge(a, b) == {"before", "from a", "from b"}


@pytest.mark.parametrize("keeps_its_name", [False, True])
def test_a_home_restored_from_a_backup_loses_nothing(hub, keeps_its_name):
    """A machine's name comes from one file, which a disk's snapshot leaves as it is."""
    a, b = hub.join("a", "b")
    a("note", "before")
    a("sync")
    backup = shutil.copytree(a.home, hub.folder / "backup")
    a("note", "after the backup")
    a("sync")
    if keeps_its_name:
        (backup / ".memo/state/machine").unlink()
    for path in a.home.rglob("*"):
        if path.is_file() and (backup / path.relative_to(a.home)).exists():
            path.unlink()
    shutil.copytree(backup, a.home, dirs_exist_ok=True)
    a("note", "after the restore")
    assert hub.converge(a, b) == {"before", "after the backup", "after the restore"}
    assert "no damage" in a("doctor")


def test_a_damaged_file_is_mended_and_not_spread(hub):
    a, b = hub.join("a", "b")
    a("note", "herons")
    hub.converge(a, b)
    (path,) = b.memory.glob("global/notes-*")
    path.write_bytes(path.read_bytes().replace(b"herons", b"hXrons"))
    assert hub.converge(b, a) == {"herons"} and not hub.holds("hXrons")


def test_a_folder_that_is_synced_by_hand_carries_on(hub):
    a = hub.machine("a")
    a("note", "herons")
    a.git(a.memory, "init")
    a.git(a.memory, "add", "-A")
    a.git(a.memory, "commit", "-m", "memory")
    a.git(a.memory, "remote", "add", "origin", hub.url)
    a.git(a.memory, "push", "-u", "origin", "HEAD")
    a.skip_the_minute()
    a("wake")
    assert a.is_idle() and "sync" not in a.json("status")
    assert "Sync is off" in a.fails("sync")
    assert "refs/heads/main" in a.fails("sync", hub.url)
    assert a.git(a.memory, "status", "--short", "--branch") == "## main...origin/main\n"


def test_off_keeps_the_notes_and_the_remote(hub):
    (a,) = hub.join("a")
    a("note", "sent")
    a("sync")
    assert "not both" in a.fails("sync", hub.url, "--off")
    assert "Sync is off" in a("sync", "--off")
    a.skip_the_minute()
    a("note", "kept here")
    assert a.is_idle() and a.copies() == [] and "sync" not in a.json("status")
    assert hub.holds("sent") and not hub.holds("kept here")
    assert "sent 1 note" in a("sync", hub.url)


def test_moving_to_another_remote(hub):
    (a,) = hub.join("a")
    a("note", "herons")
    a.fails("sync", hub.folder / "mistyped")
    assert a.json("status")["sync"]["remote"] == hub.url
    (hub.folder / "new").mkdir()
    other = Hub(hub.folder / "new", a.launcher)
    a("sync", other.url)
    assert other.holds("herons") and not hub.holds("herons") and len(a.copies()) == 1


def test_sync_follows_a_memory_that_leaves_a_link(hub):
    a, b = hub.join("a", "b")
    a.memory.rename(a.home / "moved")
    a.memory.symlink_to(a.home / "moved")
    a.state_file("next-sync").parent.mkdir()
    a.note("after the move")
    assert hub.converge(a, b) == {"after the move"}


def test_a_memory_that_has_moved_says_so_and_leaves_no_copy(hub):
    (a,) = hub.join("a")
    a.note("walrus")
    a.sync()
    a.memory = a.memory.rename(a.home / "moved")
    a.env["MEMORY_DIR"] = str(a.memory)
    assert "Sync is off, as the memory has moved" in a("wake")
    a("erase", 0, "--yes", "--all-files")
    assert not a.holds("walrus")
    a("sync", hub.url)
    assert len(a.copies()) == 1 and "Sync is off" not in a("wake")


def test_two_corrections_of_one_rule_are_both_pinned(hub):
    a, b = hub.join("a", "b")
    a("note", "Never deploy on Friday", "--pin")
    hub.converge(a, b)
    a("note", "Friday morning is fine", "--replaces", 0)
    b("note", "Nor on Thursday", "--replaces", 0)
    hub.converge(a, b)
    assert a("wake").count("[pinned]") == 2
    a("forget", a.ids()["Nor on Thursday"])
    assert "[pinned] Friday morning is fine" in a("wake")


def test_turning_it_off_tells_what_the_remote_still_has(hub):
    (a,) = hub.join("a")
    a.note("walrus")
    a.sync()
    a.erase("walrus")
    assert "still has text that was erased" in a("sync", "--off")
