"""What differs on macOS, with its calls and errors put in place of Linux's."""

import errno
import fcntl
import os
import shutil
import sys
import types

import pytest

import memo

FULL_SYNC = 51


class Mac:
    def __init__(self):
        self.flushed = []
        self.refusal = 0  # the error that F_FULLFSYNC gives
        self.started = []


@pytest.fixture
def mac(monkeypatch):
    mac = Mac()

    def full_sync(handle, request):
        assert request == FULL_SYNC
        if mac.refusal:
            raise OSError(mac.refusal, os.strerror(mac.refusal))
        mac.flushed.append(os.fstat(handle).st_ino)

    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", FULL_SYNC, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", full_sync)
    monkeypatch.setattr(memo, "start_program", lambda w, env: mac.started.append(w))
    return mac


def texts(reply):
    return [line["text"] for line in reply["lines"]]


def notes_files(m):
    return sorted(m.memory.glob("global/notes-*"))


def test_saved_means_that_the_drive_has_it(m, mac):
    memo.note(m.api(), "first")
    mac.flushed.clear()
    memo.note(m.api(), "second")
    assert mac.flushed == [notes_files(m)[0].stat().st_ino]


def test_a_share_without_a_full_flush_gets_a_plain_one(m, mac, monkeypatch):
    plain = []
    monkeypatch.setattr(os, "fsync", plain.append)
    mac.refusal = errno.ENOTSUP
    assert memo.note(m.api(), "kept")["id"] == "0" and plain


def test_a_flush_that_fails_saves_nothing(m, mac):
    memo.note(m.api(), "first")
    mac.refusal = errno.EIO
    with pytest.raises(OSError):
        memo.note(m.api(), "second")
    assert texts(memo.wake(m.api())) == ["first"]


def test_a_new_host_name_starts_no_new_files(m, mac, monkeypatch):
    for name in ("mac.local", "dhcp-17.example"):
        monkeypatch.setattr(
            os, "uname", lambda n=name: types.SimpleNamespace(nodename=n)
        )
        memo.note(m.api(), f"written at {name}")
    assert len(notes_files(m)) == 1


def evict(monkeypatch, path, shows_flag):
    """Reading it fails. Its flag is not seen if it goes just after it was listed."""
    inode = path.stat().st_ino
    read, stat, open_file = os.read, os.stat, open
    refusal = OSError(errno.EDEADLK, "Resource deadlock avoided")

    def failing_read(handle, count):
        if os.fstat(handle).st_ino == inode:
            assert not shows_flag, "this read could block"
            raise refusal
        return read(handle, count)

    def failing_open(name, *arguments, **options):
        if str(name) == str(path):
            raise refusal
        return open_file(name, *arguments, **options)

    def flagged_stat(name, **options):
        found = stat(name, **options)
        if found.st_ino != inode or not shows_flag:
            return found
        fields = {key: getattr(found, key) for key in dir(found) if key[:3] == "st_"}
        return types.SimpleNamespace(**fields, st_flags=0x40000000)

    monkeypatch.setattr(os, "read", failing_read)
    monkeypatch.setattr(os, "stat", flagged_stat)
    monkeypatch.setattr(memo, "open", failing_open, raising=False)


@pytest.mark.parametrize("shows_flag", [True, False])
@pytest.mark.parametrize("kind", ["notes", "marks"])
def test_an_evicted_file_has_not_arrived(m, machine, mac, kind, shows_flag):
    other = machine("other")
    other("note", "from afar", "--pin")
    shutil.copytree(other.memory, m.memory, dirs_exist_ok=True)
    (path,) = m.memory.glob(f"global/{kind}-*")
    with pytest.MonkeyPatch.context() as patch:
        evict(patch, path, shows_flag)
        memo.note(m.api(), "from here")
        m.drop_caches()
        woken = memo.wake(m.api())
        assert "from here" in texts(woken) and "not been synced" in woken["messages"][0]
        assert mac.started[-1][-1] == str(path)
        assert "not been downloaded" in " ".join(memo.doctor(m.api())["messages"])
    assert sorted(texts(memo.wake(m.api()))) == ["from afar", "from here"]


def test_this_machines_own_evicted_file_is_read_from_its_spare(m, mac, monkeypatch):
    memo.note(m.api(), "first")
    evict(monkeypatch, notes_files(m)[0], shows_flag=True)
    memo.note(m.api(), "second")
    assert texts(memo.wake(m.api())) == ["first", "second"]


def test_an_evicted_config_is_not_overwritten(m, mac, monkeypatch):
    m("config", "WAKE_LINES=50")
    evict(monkeypatch, m.memory / "config", shows_flag=False)
    assert "config" in memo.wake(m.api())["messages"][0]
    with pytest.raises(OSError):
        memo.config(m.api(), ["ENTRY_CHARS=100"])
    assert "WAKE_LINES=50" in m("config")
