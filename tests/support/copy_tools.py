"""The cases of a hub folder that rsync, or a stand-in, copies to and from."""

import time

import pytest

from support.folder_sync import notes_file
from support.reading import ids

CURE = "rsync -au"

UNSYNCED = "not been synced"

ALL_SIX = {f"{name} {n}" for name in ("laptop", "desktop") for n in range(3)}

either_order = pytest.mark.parametrize("first", ["push", "pull"])


class Hub:
    """A folder that machines copy their memory to and from, with some rsync."""

    def __init__(self, folder, machines, rsync):
        self.folder, self.machines, self.rsync = folder, machines, rsync
        folder.mkdir()

    def sync(self, options, first):
        """Each machine copies both ways, twice, so that news can reach them all."""
        for m in self.machines * 2:
            copies = [(m.memory, self.folder), (self.folder, m.memory)]
            for source, target in copies if first == "push" else reversed(copies):
                self.rsync(options, source, target)
        time.sleep(1.02 - time.time() % 1)  # what is written next is newer to rsync

    def wake_all(self):
        for m in self.machines:
            m("wake")

    def files_holding(self, text):
        """The files with a text, in the hub and on every machine."""
        paths = [path for path in self.folder.rglob("*") if path.is_file()]
        found = [path for path in paths if text.encode() in path.read_bytes()]
        return found + [path for m in self.machines for path in m.files_holding(text)]


def write_six_notes(hub):
    """One note on each machine that both have, then two more that it alone has."""
    for m in hub.machines:
        m("note", f"{m.home.name} 0")
    own_files = [notes_file(m).name for m in hub.machines]
    hub.sync("-au", "push")
    for m in hub.machines:
        m("note", f"{m.home.name} 1")
        m("note", f"{m.home.name} 2")
    return own_files


def erase_a_synced_note(hub, eraser):
    """The laptop writes a long note, it reaches everyone, and one machine erases it."""
    laptop, desktop = hub.machines
    laptop("note", "laptop 0")
    laptop("note", "zanzibar " * 60)
    hub.sync("-au", "push")
    desktop("note", "desktop 0")
    hub.sync("-au", "push")
    (hit,) = eraser.json("recall", "zanzibar")["hits"]
    eraser("erase", hit["id"], "--yes")


def doctor(m):
    done = m.run("doctor")
    return done.returncode, done.stdout + done.stderr


def assert_in_step(hub, texts):
    laptop, desktop = hub.machines
    assert ids(laptop) == ids(desktop)
    assert set(ids(laptop)) == texts
    assert laptop("wake") == desktop("wake")
    for m in hub.machines:
        wake = m("wake")
        assert UNSYNCED not in wake and "rsync" not in wake
        status, report = doctor(m)
        assert status == 0 and "longer" not in report, report


class HubCases:
    """A subclass gives `rsync`, which copies one folder's content into another."""

    @pytest.fixture
    def hub(self, tmp_path, machine):
        machines = [machine("laptop"), machine("desktop")]
        return Hub(tmp_path / "hub", machines, self.rsync)

    def test_notes_that_plain_rsync_keeps_away_are_reported(self, hub):
        own_files = write_six_notes(hub)
        hub.sync("-a", "push")
        for m, others_file in zip(hub.machines, reversed(own_files)):
            assert len(ids(m)) == 4
            assert UNSYNCED in m("wake")
            status, report = doctor(m)
            assert status == 1 and others_file in report and CURE in report, report

    def test_an_erasure_that_plain_rsync_keeps_away_is_reported(self, hub):
        laptop, desktop = hub.machines
        laptop("note", "laptop 0", "--pin")
        desktop("note", "zanzibar")
        hub.sync("-au", "push")
        (marks,) = laptop.memory.glob("global/marks-*")
        laptop("erase", ids(laptop)["zanzibar"], "--yes")
        hub.sync("-a", "push")
        status, report = doctor(desktop)
        assert status == 1 and marks.name in report and CURE in report, report

    @pytest.mark.parametrize("commands", ["wake doctor", "doctor"])
    def test_erased_text_that_is_put_back_is_reported(self, hub, commands):
        laptop = hub.machines[0]
        erase_a_synced_note(hub, laptop)
        assert laptop.files_holding("zanzibar") == []
        hub.sync("-a", "pull")
        assert laptop.files_holding("zanzibar")
        if "wake" in commands:
            wake = laptop("wake")
            assert CURE in wake and "zanzibar" not in wake
            assert laptop.files_holding("zanzibar") == []
        assert CURE in doctor(laptop)[1]

    @either_order
    def test_with_update_the_notes_converge(self, hub, first):
        write_six_notes(hub)
        hub.sync("-au", first)
        assert_in_step(hub, ALL_SIX)

    @either_order
    @pytest.mark.parametrize("eraser", [0, 1], ids=["its writer", "the other"])
    def test_with_update_erased_text_leaves_every_copy(self, hub, first, eraser):
        erase_a_synced_note(hub, hub.machines[eraser])
        hub.sync("-au", first)
        hub.wake_all()  # each machine blanks its own files and caches
        hub.sync("-au", first)
        assert hub.files_holding("zanzibar") == []
        assert_in_step(hub, {"laptop 0", "desktop 0"})

    @either_order
    def test_switching_to_update_brings_the_notes(self, hub, first):
        write_six_notes(hub)
        hub.sync("-a", first)
        hub.wake_all()
        hub.sync("-au", first)
        assert_in_step(hub, ALL_SIX)

    @either_order
    def test_switching_to_update_takes_erased_text_away(self, hub, first):
        erase_a_synced_note(hub, hub.machines[0])
        hub.sync("-a", first)
        assert hub.files_holding("zanzibar")
        hub.wake_all()
        hub.sync("-au", first)
        hub.wake_all()
        assert hub.files_holding("zanzibar") == []
        assert_in_step(hub, {"laptop 0", "desktop 0"})
