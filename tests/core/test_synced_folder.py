"""The promises about a synced folder, through the real command and real git."""

import os
import re
import shutil

import pytest
from support.folder_sync import files, notes_file, numbered, send, sync
from support.reading import due, ids

import memo


@pytest.fixture
def a(machine):
    return machine("laptop")


@pytest.fixture
def b(machine):
    return machine("desktop")


def copy_tree(source, target):
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(source, target)


# One writer to a file


def test_two_machines_that_each_ran_init_write_no_file_in_common(a, b):
    start = files(a)
    assert files(b) == start
    for m in (a, b):
        m.fill(8, m.home.name + " {}")
        m.pay_naps()
        m("note", f"{m.home.name} at length " * 50, "--replaces", 1, "--pin")
        m("forget", "0-7")
        m("erase", 2, "--yes")
    assert dict(files(a).items() & files(b).items()) == start
    assert files(a).keys() & files(b).keys() == start.keys()
    sync(a, b)
    assert len(ids(a)) == 16
    assert a("wake") == b("wake")


def test_reading_writes_nothing_to_the_folder(a, b):
    a.fill(9, "a {}")
    b.fill(3, "b {}")
    sync(a, b)
    before = files(b)
    for words in (
        ["wake"],
        ["nap", "--every"],
        ["search", "a"],
        ["zoom", "0-7"],
        ["doctor"],
    ):
        b(*words)
    assert files(b) == before


def test_a_project_started_on_both_machines_is_one_log(a, b):
    here = a.repository("shop", "git@example.com:team/shop.git")
    there = b.repository("src/checkout", "https://example.com/team/shop")
    a("note", "from the laptop", cwd=here)
    b("note", "from the desktop", cwd=there)
    sync(a, b)
    assert sorted(ids(a, cwd=here).values()) == ["0", "1"]
    assert a("wake", cwd=here) == b("wake", cwd=there)


# Nothing lost, nothing doubled


@pytest.mark.parametrize("mishap", ["older", "cut short", "deleted"])
def test_notes_survive_what_a_copy_tool_does_to_this_machines_own_file(a, b, mishap):
    a.fill(2)
    path, older = notes_file(a), notes_file(a).read_bytes()
    a.fill(5)
    if mishap == "deleted":
        path.unlink()
    else:
        path.write_bytes(older if mishap == "older" else path.read_bytes()[:-555])
    assert a("note", "note 5").startswith("Saved as #5.")
    send(a, b)
    assert ids(a) == ids(b) == numbered("note {}", 6)
    b("doctor")


def test_the_spare_outlasts_a_harmless_rollback(a):
    a.fill(3)
    a("erase", 0, "--yes")
    path = notes_file(a)
    for missing in (1, 600):
        os.truncate(path, path.stat().st_size - missing)
        assert ids(a) == {"note 1": "1", "note 2": "2"}


def test_a_file_that_is_still_arriving_shows_its_whole_records(a, b):
    a.fill(4)
    send(a, b)
    whole = notes_file(a).read_bytes()
    for eighths in range(9):
        notes_file(b).write_bytes(whole[: len(whole) * eighths // 8])
        assert ids(b) == numbered("note {}", eighths // 2)


@pytest.mark.parametrize("lead", [0, 1, 5])
def test_a_file_imported_on_both_machines_is_there_once(a, b, lead):
    b.fill(lead, "lead {}")
    a.fill(3)
    b.fill(3)
    a.fill(2, "more {}")
    sync(a, b)
    assert len(ids(a)) == 5 + lead
    a("note", "afterwards")
    sync(a, b)
    assert len(ids(b)) == 6 + lead


def test_importing_again_what_has_yet_to_arrive_doubles_nothing(a, b, machine):
    a.fill(3)
    send(a, b)
    b("note", "later")
    c = machine("tablet")
    send(b, c)
    (c.memory / "global" / notes_file(a).name).unlink()
    c.fill(3)
    sync(b, c)
    assert ids(b) == ids(c) == numbered("note {}", 3) | {"later": "3"}


# Ids and naps stay put


def test_taking_turns_never_renumbers_a_note_or_repeats_a_nap(a, b):
    expected, naps = {}, 0
    for turn, m in enumerate([a, b] * 3):
        m.fill(6, f"turn {turn} note {{}}")
        naps += m.pay_naps()
        sync(a, b)
        expected |= numbered(f"turn {turn} note {{}}", 6, first=len(expected))
        assert ids(a) == ids(b) == expected
    assert naps == 4 + 2 + 1
    assert due(a) == due(b) == []


@pytest.mark.parametrize("busier", [0, 1])
def test_only_the_side_that_wrote_less_is_renumbered_and_naps_again(a, b, busier):
    a.fill(8, "shared {}")
    a.pay_naps()
    sync(a, b)
    more, less = (a, b) if busier else (b, a)
    more.fill(16, "more {}")
    less.fill(8, "less {}")
    more.pay_naps()
    less.pay_naps()
    sync(a, b)
    expected = (
        numbered("shared {}", 8)
        | numbered("more {}", 16, 8)
        | numbered("less {}", 8, 24)
    )
    assert ids(a) == ids(b) == expected
    assert due(a) == due(b) == ["24-31", "16-31", "0-31"]
    less("note", "together again")
    sync(a, b)
    assert ids(more) == expected | {"together again": "32"}


def test_corrections_pins_and_erasures_follow_renumbered_notes(a, b):
    a.fill(9, "a {}")
    b.fill(3, "b {}")
    b("pin", 0)
    b("note", "b mended", "--replaces", 1)
    b("erase", 2, "--yes")
    sync(a, b)
    lines = a.json("wake")["lines"]
    assert [line["text"] for line in lines if line.get("pinned")] == ["b 0"]
    assert "b 1" not in [line["text"] for line in lines]
    hits = a.json("recall", ".")["hits"]
    assert {
        hit["text"]: hit["replaced_by"] for hit in hits if "replaced_by" in hit
    } == {"b 1": "12"}
    assert ids(a) == numbered("a {}", 9) | {"b 0": "9", "b 1": "10", "b mended": "12"}


def test_a_late_file_keeps_its_positions(a, b, machine):
    a.fill(3, "early {}")
    send(a, b)
    b.fill(8, "late {}")
    c = machine("tablet")
    send(b, c)
    (c.memory / "global" / notes_file(a).name).unlink()
    assert ids(c) == numbered("late {}", 8, 3)
    assert "not been synced" in c("wake")
    assert due(c) == []
    assert c("note", "meanwhile").startswith("Saved as #11.")
    send(a, c)
    assert ids(c) == ids(b) | {"meanwhile": "11"}
    assert due(c) == ["0-7"]


# A sync in the middle of something


def test_a_nap_is_refused_if_a_sync_moved_its_notes(a, b):
    a.fill(9, "a {}")
    b.fill(8, "b {}")
    (asked,) = b.json("nap", "--every")["due"]
    sync(a, b)
    for name in (asked["id"], "0-7"):
        assert "changed" in b.fails("nap", name, "about the desktop's notes")
    assert not b.files_holding("about the desktop")


def test_a_nap_is_refused_even_after_its_block_was_offered_anew(a, b):
    a.fill(9, "a {}")
    b.fill(8, "b {}")
    (asked,) = b.json("nap", "--every")["due"]
    sync(a, b)
    b("wake")
    assert "changed" in b.fails("nap", asked["id"], "about the desktop's notes")


def test_a_nap_is_saved_if_a_sync_left_its_notes_in_place(a, b):
    a.fill(8, "a {}")
    b.fill(2, "b {}")
    (asked,) = a.json("nap", "--every")["due"]
    sync(a, b)
    a("nap", asked["id"], "about the laptop's notes")
    assert due(a) == []


def test_a_printed_erase_command_finds_its_note_after_a_sync(a, b):
    a.fill(3, "a {}")
    b("note", "regrettable")
    command = b("erase", 0).rpartition("run: ")[2]
    sync(a, b)
    assert b.shell(command).returncode == 0
    assert ids(b) == numbered("a {}", 3)


def rest_of_wake(m, part):
    while "You are awake." not in part:
        part = m.shell(part.rpartition("Run: ")[2]).stdout
        assert part
        yield part


def texts_in(parts):
    return re.findall(r"^#\d+ \S+ (.*)", "".join(parts), re.MULTILINE)


def test_a_paged_wake_keeps_its_snapshot_when_notes_arrive(a, b):
    a("config", "PART_LINES=4")
    a.fill(7, "a {}")
    sync(a, b)
    first = a("wake")
    b.fill(5, "b {}")
    sync(a, b)
    assert texts_in([first, *rest_of_wake(a, first)]) == list(numbered("a {}", 7))


def test_a_paged_wake_starts_again_when_its_notes_are_renumbered(a, b):
    a("config", "PART_LINES=4")
    a.fill(5, "a {}")
    b.fill(7, "b {}")
    first = a("wake")
    sync(a, b)
    parts = list(rest_of_wake(a, first))
    assert "starts again" in parts[0]
    assert texts_in(parts) == [*numbered("b {}", 7), *numbered("a {}", 5)]


# Copies, clones and conflicts

CONFLICT_NAMES = {
    "Dropbox": "{} (Sam's conflicted copy 2026-06-01).txt",
    "iCloud": "{} 2.txt",
    "Syncthing": "{}.sync-conflict-20260601-090000-ABCDEFG.txt",
}


@pytest.mark.parametrize("name", CONFLICT_NAMES.values(), ids=CONFLICT_NAMES)
def test_conflict_copies_are_read(a, b, name):
    a.fill(8)
    a.pay_naps()
    a("note", "long " * 100, "--pin")
    send(a, b)
    for path in list(b.memory.glob("global/*")):
        shutil.copy(path, path.with_name(name.format(path.stem)))
        os.truncate(path, path.stat().st_size // 2)
    assert b("wake") == a("wake")
    assert due(b) == []


@pytest.mark.parametrize(
    "name", ["global 2", "global (Sam's conflicted copy 2026-06-01)"]
)
def test_a_conflict_copy_of_a_whole_log_is_read_and_erased(a, b, name):
    a.fill(3, "a {}")
    b.fill(2, "b {}")
    for m in (a, b):
        shutil.copytree(b.memory / "global", m.memory / name)
    copy_tree(a.memory / "global", b.memory / "global")
    assert ids(a) == ids(b) == numbered("a {}", 3) | numbered("b {}", 2, 3)
    b("erase", 4, "--yes")
    assert not b.files_holding("b 1")


def test_an_icloud_placeholder_is_reported_and_waited_for(a, b):
    a.fill(3)
    send(a, b)
    for m in (a, b):
        path = notes_file(m)
        path.rename(m.home / "evicted")
        path.with_name(f".{path.name}.icloud").write_bytes(b"bplist00")
    assert "not been synced" in b("wake")
    assert "iCloud" in b.run("doctor").stdout
    assert ids(a) == numbered("note {}", 3)
    assert a("note", "note 3").startswith("Saved as #3.")
    (a.home / "evicted").rename(a.memory / "global" / path.name)
    (a.memory / "global" / f".{path.name}.icloud").unlink()
    assert ids(a) == numbered("note {}", 4)


@pytest.mark.parametrize(
    "name", [".syncthing.{}.tmp", "~syncthing~{}.tmp", ".{}.Xk3b9Q", ".DS_Store"]
)
def test_a_sync_tools_own_files_are_left_alone(m, name):
    m.fill(2)
    litter = notes_file(m).with_name(name.format(notes_file(m).name))
    litter.write_bytes(bytes(999))
    m("erase", 0, "--yes")
    m("doctor")
    assert ids(m) == {"note 1": "1"}
    assert litter.read_bytes() == bytes(999)


def test_a_second_copy_of_the_folder_is_a_writer_of_its_own(a, machine, tmp_path):
    a("note", "shared")
    shutil.copytree(a.memory, tmp_path / "copy")
    copy = machine("laptop", memory=tmp_path / "copy", init=False)
    before = files(copy)
    copy("note", "in the copy")
    a("note", "in the original")
    assert before.items() < files(copy).items()
    sync(a, copy)
    assert ids(a) == ids(copy) and len(ids(a)) == 3


def test_a_cloned_machine_is_a_writer_of_its_own(a, b, tmp_path):
    a("note", "shared")
    shutil.copytree(a.home, tmp_path / "image")
    before = files(a)
    a("note", "on the original")
    send(a, b)
    a.home.rename(tmp_path / "original")
    (tmp_path / "image").rename(a.home)
    a("note", "on the clone")
    assert before.items() < files(a).items()
    sync(a, b)
    assert ids(a) == ids(b) and len(ids(a)) == 3


@pytest.fixture
def twins(a, tmp_path):
    """Two runs of one disk snapshot, which memo cannot tell apart.

    `twins()` switches `a` to the other.
    """
    a("note", "shared")
    places = [a.memory, *(path for path in a.state.iterdir() if path.is_dir())]
    for number, place in enumerate(places):
        shutil.copytree(place, tmp_path / f"aside{number}")

    def switch():
        for number, place in enumerate(places):
            place.rename(tmp_path / "moving")
            (tmp_path / f"aside{number}").rename(place)
            (tmp_path / "moving").rename(tmp_path / f"aside{number}")

    return switch


def test_clones_that_write_the_same_file_lose_nothing_when_the_last_writer_wins(
    a, b, twins
):
    a("note", "on the original")
    twins()
    a("note", "on the clone")
    send(a, b)
    twins()
    shutil.copy2(notes_file(b), notes_file(a))
    a("wake")
    sync(a, b)
    assert ids(a) == ids(b) and len(ids(a)) == 3


# Erasing


def test_other_machines_follow_an_erase(a, b):
    a.fill(7)
    a("note", "zanzibar " * 60)
    sync(a, b)
    b("nap", "0-7", "mostly zanzibar")
    sync(a, b)
    for m in (a, b):
        assert m.json("search", "zanzibar")["hits"]
    b("erase", 7, "--yes")
    assert "zanzibar" not in b("wake") + b("zoom", 7) + b("export")
    sync(a, b)
    assert "zanzibar" not in a("wake")
    sync(a, b)
    assert a.files_holding("zanzibar") == b.files_holding("zanzibar") == []
    assert due(a) == due(b) == ["0-7"]


def test_an_old_folder_put_back_does_not_undo_an_erase(a, tmp_path):
    a("note", "zanzibar")
    shutil.copytree(a.memory, tmp_path / "old")
    a("erase", 0, "--yes")
    copy_tree(tmp_path / "old", a.memory)
    assert "zanzibar" not in a("wake")
    assert a.files_holding("zanzibar") == []


def test_an_import_does_not_bring_back_a_note_whose_tombstone_came_first(a, b):
    a.fill(1, "zanzibar")
    a("erase", 0, "--yes")
    send(a, b)
    notes_file(b).unlink()
    b.fill(1, "zanzibar")
    assert b.files_holding("zanzibar") == []


def test_a_machine_that_only_ever_uses_another_project_follows_an_erase(a, b):
    a("note", "zanzibar", env={"MEMO_PROJECT": "trip"})
    sync(a, b)
    b("erase", "trip:0", "--yes")
    sync(a, b)
    a("wake")
    assert a.files_holding("zanzibar") == []


# Git


def share_by_git(a, b, autocrlf):
    """Both memories become repositories of their own, with one remote."""
    a.git(a.home, "init", "--bare", "remote.git")
    for m in (a, b):
        m.git(m.memory, "init")
        m.git(m.memory, "config", "core.autocrlf", autocrlf)
        m.git(m.memory, "remote", "add", "origin", a.home / "remote.git")
    a.git(a.memory, "add", "-A")
    a.git(a.memory, "commit", "-m", "Start")
    a.git(a.memory, "push", "origin", "main")


def git_sync(pull, *machines):
    for m in machines:
        m.git(m.memory, "add", "-A")
        m.git(m.memory, "commit", "--allow-empty", "-m", "Sync")
        m.git(
            m.memory,
            "pull",
            pull,
            "--no-edit",
            "--allow-unrelated-histories",
            "origin",
            "main",
        )
        m.git(m.memory, "push", "origin", "main")


@pytest.mark.parametrize("autocrlf", ["false", "true"])
@pytest.mark.parametrize("pull", ["--no-rebase", "--rebase"])
def test_git_never_conflicts(a, b, pull, autocrlf):
    share_by_git(a, b, autocrlf)
    for round_ in range(2):
        a.fill(9, f"a {round_} {{}}")
        b.fill(8, f"b {round_} {{}}")
        a.pay_naps()
        b.pay_naps()
        git_sync(pull, a, b, a)
        assert ids(a) == ids(b) and len(ids(a)) == 17 * (round_ + 1)
    b("erase", ids(b)["a 0 3"], "--yes")
    for _ in range(2):
        git_sync(pull, b, a, b)
        a("wake")
    assert a("wake") == b("wake")
    assert files(a) == files(b) or autocrlf == "true"
    assert not any(b"\r" in data for name, data in files(b).items() if name.parent.name)
    assert a.files_holding("a 0 3") == b.files_holding("a 0 3") == []
    assert len(list(a.memory.glob("global/notes-*"))) == 2
    a("doctor")
    b("doctor")


@pytest.mark.parametrize("pull", ["--no-rebase", "--rebase"])
def test_git_merges_clones_that_wrote_the_same_file(a, b, twins, pull):
    share_by_git(a, b, "false")
    twins()
    a.git(a.home, "clone", "remote.git", "checkout")
    (a.home / "checkout" / ".git").rename(a.memory / ".git")
    a.fill(2, "clone {}")
    git_sync(pull, a)
    twins()
    a.fill(3, "original {}")
    git_sync(pull, a, b)
    assert (
        ids(a)
        == ids(b)
        == {"shared": "0"} | numbered("original {}", 3, 1) | numbered("clone {}", 2, 4)
    )
    assert a("note", "afterwards").startswith("Saved as #6.")
    a("doctor")


@pytest.mark.parametrize("pull", ["--no-rebase", "--rebase"])
def test_git_merges_an_erase_on_one_clone_with_notes_on_the_other(a, b, twins, pull):
    share_by_git(a, b, "false")
    twins()
    a.git(a.home, "clone", "remote.git", "checkout")
    (a.home / "checkout" / ".git").rename(a.memory / ".git")
    a("erase", 0, "--yes")
    git_sync(pull, a)
    twins()
    a.fill(3)
    for _ in range(2):
        git_sync(pull, a, b)
        assert ids(a) == ids(b) == numbered("note {}", 3, 1)
    assert a.files_holding(" shared") == b.files_holding(" shared") == []
    a("doctor")


def test_git_merges_settings_changed_on_both_machines(a, b):
    share_by_git(a, b, "true")
    a("config", "WAKE_LINES=50")
    b("config", "ENTRY_CHARS=200")
    git_sync("--no-rebase", a, b, a)
    assert a("config") == b("config")
    assert "WAKE_LINES=50" in a("config") and "ENTRY_CHARS=200" in a("config")


# Growth


@pytest.mark.parametrize(
    "writers", [2, 120], ids=["handed back and forth", "short-lived machines"]
)
def test_the_folder_grows_linearly(m, tmp_path, writers):
    sizes = []
    for n in range(120):
        home = str(tmp_path / f"home{n % writers}")
        memory = memo.Memory(str(m.memory), cwd=home, home=home)
        assert memo.note(memory, f"note {n}")["id"] == str(n)
        if n % 40 == 39:
            sizes.append(sum(map(len, files(m).values())))
    assert sizes[2] - sizes[1] == sizes[1] - sizes[0] <= 40 * 512
    assert ids(m) == numbered("note {}", 120)
