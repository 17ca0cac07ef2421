"""`erase` leaves no trace of a text in any file that this machine wrote or caches."""

import json
import os
import shutil
import zlib

import pytest
from support.files import file_of
from support.folder_sync import overwrite

import memo

WORD = "zanzibar"
TEXT = f"the vault is in {WORD}"
TURN = {
    "session": "s",
    "turn": "1",
    "time": "2026-06-01T09:00:00Z",
    "role": "user",
    "text": TEXT,
}


@pytest.fixture
def m(machine, monkeypatch):
    """Sixteen notes. #3 is to be erased, and so are the two summaries above it."""
    monkeypatch.setattr(os, "fsync", lambda handle: None)
    m = machine("home", init=False)
    memo.init(m.api())
    (m.home / "notes.txt").write_text(
        "".join(f"2026-06-01 {TEXT if n == 3 else f'note {n}'}\n" for n in range(16))
    )
    memo.import_(m.api(), str(m.home / "notes.txt"))
    memo.nap(
        m.api(),
        [("0-7", f"about {WORD}"), ("8-15", "harmless"), ("0-15", f"{WORD} and more")],
    )
    memo.search(m.api(), WORD)
    return m


def erase(m, *ids, **options):
    memo.erase(m.api(), ids, yes=True, **options)


def assert_unseen(m):
    memory = m.api()
    replies = [
        memo.wake(memory),
        memo.recall(memory, "."),
        memo.search(memory, WORD),
        memo.nap(memory, every=True),
    ]
    replies += [
        memo.timeline(memory, "2026-06-01"),
        *[memo.zoom(memory, name) for name in ("3", "0-15", "0-31")],
    ]
    assert WORD not in str(replies)
    assert len(memo.recall(memory, r" note \d+$")["hits"]) == 15


def assert_gone(m):
    assert m.files_holding(WORD) == []
    assert_unseen(m)
    assert m.files_holding(WORD) == []


def test_without_yes_it_shows_the_note_and_the_command(m):
    shown = m("erase", "3")
    assert TEXT in shown and TEXT in m("zoom", "3")
    done = m.shell(shown.rpartition("run: ")[2])
    assert done.returncode == 0 and "git history" in done.stdout
    assert_gone(m)
    assert WORD not in m("export")
    assert "erased" in m("zoom", "3")
    m("doctor")


def test_only_the_summaries_above_the_note_are_redone(m):
    erase(m, "3")
    assert "harmless" in m("zoom", "0-15")
    assert [due["id"].partition("@")[0] for due in m.json("nap", "--every")["due"]] == [
        "0-7",
        "0-15",
    ]
    assert m.pay_naps() == 2
    erase(m, "3")
    assert m.pay_naps() == 0
    assert m("note", "the next note").startswith("Saved as #16.")


def test_a_summary_that_was_forgotten_or_redone_goes_too(m):
    m("forget", "0-7")
    m("nap", "0-7", f"{WORD} again")
    m("note", "a correction", "--replaces", "2")
    m("nap", "0-7", f"{WORD} once more")
    erase(m, "3")
    assert_gone(m)


def test_a_nap_that_was_asked_before_the_erasure_is_refused(m):
    m("forget", "0-7")
    asked = m.json("nap", "--every")["due"][0]["id"]
    erase(m, "3")
    assert "changed" in m.fails("nap", asked, f"about {WORD}")
    assert_gone(m)


def test_a_long_pinned_note_and_a_turn(m):
    m("note", f"{WORD} first\n" + "and so on " * 60 + f"{WORD} last", "--pin")
    m("note", "another long one " * 40 + "ends well")
    memo.keep(m.api(), [TURN, {**TURN, "turn": "2", "text": "a harmless turn"}])
    erase(
        m, *[hit["id"] for hit in m.json("search", WORD)["hits"] if WORD in hit["text"]]
    )
    assert_gone(m)
    assert "ends well" in m("zoom", "17")
    assert "a harmless turn" in m("search", "harmless")
    m("doctor")


def test_the_trigram_index(m):
    m("note", "a word of three letters: жук")
    m.fill(8200, "filler {}")
    m("index")
    (trigrams,) = m.state.glob("cache/*/*.trigrams")
    assert "ук".encode() in trigrams.read_bytes()
    erase(m, "16")
    assert m.files_holding("ук") == []
    m("index")
    assert m.files_holding("ук") == []


@pytest.mark.parametrize("kind", ["notes", "tree"])
@pytest.mark.parametrize("repaired", [False, True], ids=["damaged", "repaired"])
@pytest.mark.parametrize(
    "at", [0, 40, -3, -1], ids=["start", "key", "checksum", "newline"]
)
def test_a_damaged_line_and_what_repair_kept_of_it(m, kind, repaired, at):
    path = file_of(m, kind)
    data = bytearray(path.read_bytes())
    found = data.find(WORD.encode())
    data[
        (data.find(b"\n", found) if at < 0 else data.rfind(b"\n", 0, found)) + 1 + at
    ] ^= 0x40
    path.write_bytes(data)
    if repaired:
        memo.doctor(m.api(), repair=True)
    erase(m, "3")
    assert_gone(m)


@pytest.mark.parametrize("name", ["2", "3"])
def test_two_notes_that_damage_joined_into_one_line(m, name):
    path, text = file_of(m, "notes"), {"2": "note 2", "3": WORD}[name]
    path.write_bytes(path.read_bytes()[:1199] + b" " + path.read_bytes()[1200:])
    memo.doctor(m.api(), repair=True)
    erase(m, name)
    assert m.files_holding(text) == []


def test_a_note_that_is_damaged_beyond_repair(m):
    path = file_of(m, "notes")
    for each in (path, *m.state.glob("*/spare/global/notes-*")):
        each.write_bytes(each.read_bytes().replace(b"vault", b"fault"))
    erase(m, "3")
    assert m.files_holding(WORD) == []


@pytest.mark.parametrize(
    "copy", ["{} (conflicted copy).txt", "{}.sync-conflict-20260602-101010-ABCDEFG.txt"]
)
@pytest.mark.parametrize("late", [False, True], ids=["there before", "arrives after"])
def test_a_conflict_copy(m, copy, late):
    files = {path: path.read_bytes() for path in m.memory.glob("global/*")}
    if late:
        erase(m, "3")
    for path, data in files.items():
        path.with_name(copy.format(path.stem)).write_bytes(data)
    memo.wake(m.api()) if late else erase(m, "3")
    assert_gone(m)


def test_a_conflict_copy_of_the_whole_log(m):
    shutil.copytree(m.memory / "global", m.memory / "global (conflicted copy)")
    erase(m, "3")
    assert_gone(m)


def test_line_endings_that_became_crlf(m):
    for path in m.memory.glob("global/*"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    erase(m, "3")
    assert_gone(m)


def test_a_memory_folder_that_was_moved(m):
    m.memory = m.memory.rename(m.home / "moved")
    erase(m, "3")
    assert_gone(m)


def test_a_machine_that_lost_its_state_says_what_it_left(m):
    shutil.rmtree(m.state)
    assert "--all-files" in m("erase", "3", "--yes")
    m("erase", "3", "--yes", "--all-files")
    assert_gone(m)


@pytest.mark.parametrize(
    "whole", [False, True], ids=["files put back", "folder put back"]
)
def test_an_older_version_does_not_bring_the_text_back(m, whole):
    shutil.copytree(m.memory, m.home / "older")
    erase(m, "3")
    if whole:
        shutil.rmtree(m.memory)
    shutil.copytree(m.home / "older", m.memory, dirs_exist_ok=True)
    assert_unseen(m)
    assert_gone(m)
    m("doctor")


def test_the_writer_follows_after_a_sync(m, machine):
    other = machine("other", init=False)
    overwrite(m, other)
    memo.search(other.api(), WORD)
    erase(other, "3")
    assert_unseen(other)
    assert {path.parent for path in other.files_holding(WORD)} == {
        other.memory / "global"
    }
    overwrite(other, m)
    m("wake")
    assert_gone(m)
    overwrite(m, other)
    assert_gone(other)


def test_a_mended_copy_of_another_machines_file(m, machine):
    other = machine("other", init=False)
    overwrite(m, other)
    path = file_of(other, "notes")
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    other("doctor", "--repair")
    erase(m, "3")
    overwrite(m, other)
    other("wake")
    assert_gone(other)


def test_all_files_reaches_those_of_a_machine_that_is_gone(m, machine):
    other = machine("other", init=False)
    overwrite(m, other)
    other("erase", "3", "--yes", "--all-files")
    assert_gone(other)
    other("doctor")


def test_importing_again_does_not_bring_the_text_back(m):
    memo.keep(m.api(), [TURN])
    (m.home / "export.jsonl").write_text(m("export"))
    shutil.copytree(m.memory, m.home / "backup")
    erase(
        m, *[hit["id"] for hit in m.json("search", WORD)["hits"] if WORD in hit["text"]]
    )
    for source in ("notes.txt", "export.jsonl", "backup"):
        m("import", m.home / source)
    m("import", "-", stdin=json.dumps(TURN))
    assert memo.keep(m.api(), [TURN])["added"] == 0
    assert_gone(m)


def test_importing_an_export_that_has_the_erasure_erases(m, machine):
    other = machine("other")
    other("import", "-", stdin=m("export"))
    erase(m, "3")
    other("import", "-", stdin=m("export"))
    assert_gone(other)


@pytest.mark.parametrize(
    "kinds",
    [["notes"], ["long"], ["turns"], ["tree"], ["notes", "tree"]],
    ids=" and ".join,
)
def test_doctor_finds_a_stored_secret_and_its_commands_remove_it(m, kinds):
    decoy, secret = b"x" * 24, "ghp_" + "A1b2" * 5
    m("note", "we found " + decoy.decode())
    m("note", "and so on " * 50 + decoy.decode())
    memo.keep(m.api(), [{**TURN, "text": decoy.decode()}])
    m("forget", "8-15")
    m("nap", "8-15", decoy.decode())
    for path in (
        path for kind in kinds for path in m.home.rglob(f"{kind}-*")
    ):  # as an older memo let it through
        lines = [
            line[:-9].replace(decoy, secret.encode())
            for line in path.read_bytes().splitlines(True)
        ]
        path.write_bytes(
            b"".join(b"%s%08x\n" % (line, zlib.crc32(line)) for line in lines)
        )
    error = m.fails("doctor")
    assert "secret" in error and secret not in error
    for problem in error.splitlines():
        done = m.shell(problem.rpartition(": ")[2])
        assert done.returncode == 0
        if "Nothing was erased" in done.stdout:
            assert m.shell(done.stdout.rpartition("run: ")[2]).returncode == 0
    assert m.files_holding(secret) == []
    m("doctor")


def test_erasing_leaves_the_spare_of_another_memory_alone(m, machine, tmp_path):
    other = machine("home", memory=tmp_path / "other")
    other.fill(8)
    other.pay_naps()
    holders = other.files_holding("about 0-7")
    m("note", "to go")
    m("erase", 0, "--yes")
    assert len(holders) == 2 and other.files_holding("about 0-7") == holders


@pytest.mark.parametrize("words", [["project", "erase", "shop"], ["erase", "g0"]])
def test_all_files_blanks_what_an_earlier_command_has_erased(machine, words):
    m, shop = machine("first"), {"MEMO_PROJECT": "shop"}
    m("note", "The walrus is here", env=shop)
    if words[0] == "erase":
        m("move", 0, "global", env=shop)
    other = machine("other", memory=m.memory)
    other(*words, "--yes")
    assert other.files_holding("walrus")
    other(*words, "--yes", "--all-files")
    assert other.files_holding("walrus") == []


def test_a_long_preview_shows_the_first_notes_and_the_last_and_counts_them(m):
    m.fill(14, "more {}")
    reply = m("erase", "0-29")
    shown = [row.split()[0] for row in reply.splitlines() if row.startswith("#")]
    assert shown == [f"#{n}" for n in (*range(19), 29)]
    assert "Those are 20 of 30." in reply
    assert len(m.json("erase", "0-29")["lines"]) == 30


def test_a_turn_that_is_erased_already_can_be_erased_from_all_files(m, machine):
    gone = machine("gone")
    gone("import", "-", stdin=json.dumps({**TURN, "text": "the walrus sleeps"}))
    overwrite(gone, m)
    (hit,) = m.json("search", "walrus")["hits"]
    m("erase", hit["id"], "--yes")
    assert m.files_holding("walrus")
    assert "may have been erased" in m.fails("zoom", hit["id"])
    m("erase", hit["id"], "--yes", "--all-files")
    assert m.files_holding("walrus") == []
