"""Damage is never served, and the rest stays readable.

`doctor` finds it, and mends what a copy holds.
"""

import faulthandler
import json
import os
import random
import re
import shutil
import zlib
from contextlib import suppress

import pytest
from support.files import file_of

import memo

KINDS = ("notes", "long", "marks", "tree", "turns")
SEEDS = int(os.environ.get("MEMO_TEST_FUZZ", 40))


@pytest.fixture
def writer(machine, monkeypatch):
    """A machine with at least three lines in each kind of file, and warm caches."""
    monkeypatch.setattr(os, "fsync", lambda handle: None)
    m = machine("writer", init=False)
    memory = m.api()
    memo.init(memory)
    rows = [
        {"text": f"port {5400 + n} is open" + " and so on" * 40 * (n in (2, 3, 4))}
        for n in range(20)
    ]
    rows += [
        {"session": "s", "turn": n, "role": "user", "text": f"is port {6400 + n} open"}
        for n in range(3)
    ]
    (m.cwd / "rows").write_text(
        "".join(json.dumps({"time": "2026-06-01", **row}) + "\n" for row in rows)
    )
    memo.import_(memory, str(m.cwd / "rows"))
    memo.nap(
        memory, [(block, f"ports of {block}") for block in ("0-7", "8-15", "0-15")]
    )
    for name in ("5", "6", "7"):
        memo.pin(memory, name)
    served(m)
    return m


@pytest.fixture
def reader(writer, machine):
    """Another machine with a copy of the folder: it has no spare."""
    m = machine("reader", init=False)
    shutil.copytree(writer.memory, m.memory)
    served(m)
    return m


def served(m):
    """Every whole text that a reading command gives, with its id, and the pins."""
    memory = m.api()
    replies = [
        memo.wake(memory),
        memo.recall(memory, "."),
        memo.search(memory, "port", limit=99),
    ]
    replies.append(memo.timeline(memory, "2026-06-01"))
    for name in ("0-15", "0-31"):
        with suppress(memo.MemoError):
            replies.append(memo.zoom(memory, name))
    lines = [
        line
        for reply in replies
        for line in reply.get("lines", []) + reply.get("hits", [])
    ]
    whole = {
        (line["id"], line["text"])
        for line in lines
        if line["kind"] != "excerpt" and "more" not in line
    }
    return whole | {(line["id"], "pinned") for line in lines if "pinned" in line}


def problems(m, repair=False):
    return "\n".join(memo.doctor(m.api(), repair=repair)["problems"])


def rewrite(path, change, quietly=False):
    """Change a file's bytes. A failing disk does so quietly, keeping its time."""
    stat = path.stat()
    path.write_bytes(change(path.read_bytes()))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns + (0 if quietly else 10**9)))


def on_line(number, change):
    def changed(data):
        lines = data.splitlines(True)
        lines[number] = change(lines[number])
        return b"".join(lines)

    return changed


def flip(at):
    return lambda data: data[:at] + bytes([data[at] ^ 1]) + data[at:][1:]


def flip_text(line):
    return flip(max(line.find(b"port"), 0) + 1)(line)


def swap(data):
    first, second, *rest = data.splitlines(True)
    return b"".join([second, first, *rest])


CHANGES = {
    "flip in the first line": on_line(0, flip_text),
    "flip in a middle line": on_line(1, flip_text),
    "flip in the last line": on_line(-1, flip_text),
    "flip in a checksum": on_line(1, flip(-3)),
    "flip in a newline": on_line(1, flip(-1)),
    "flip in the last newline": flip(-1),
    "zeroed line": on_line(1, lambda line: bytes(len(line))),
    "deleted line": on_line(1, lambda line: b""),
    "swapped lines": swap,
    "CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "conflict markers": on_line(
        1, lambda line: b"<<<<<<< HEAD\n" + line + b"=======\n>>>>>>> theirs\n"
    ),
    "squeezed line": on_line(1, lambda line: b" ".join(line.split()) + b"\n"),
}
HARMLESS = ("CRLF", "conflict markers")
TWO_LINES = ("flip in a newline", "zeroed line", "swapped lines")
CASES = [(kind, name) for kind in KINDS for name in CHANGES]


def assert_local(m, good, kind, change):
    """Nothing false is served.

    Only the lines that were hit are gone, with the summaries of a lost note.
    """
    found = served(m)
    assert found <= good
    gone = {name for name, _ in good - found if kind != "notes" or "-" not in name}
    assert len(gone) <= (0 if change in HARMLESS else 2 if change in TWO_LINES else 1)


def assert_mended(m, good):
    """A repair brings everything back, here and wherever the folder is copied."""
    files = set(m.memory.rglob("*"))
    assert problems(m, repair=True) == ""
    assert files <= set(m.memory.rglob("*"))
    assert problems(m) == ""
    assert served(m) == good
    shutil.rmtree(m.state)
    assert served(m) == good
    assert problems(m) == ""
    assert memo.note(m.api(), "the next note")["id"] == "20"


@pytest.mark.parametrize("kind, change", CASES)
@pytest.mark.parametrize("quietly", [False, True], ids=["touched", "quietly"])
def test_the_writer_mends_damage_from_its_spare(writer, kind, change, quietly):
    good, path = served(writer), file_of(writer, kind)
    rewrite(path, CHANGES[change], quietly)
    assert path.name in problems(writer)
    assert_local(writer, good, kind, change)
    assert_mended(writer, good)


@pytest.mark.parametrize("kind, change", CASES)
@pytest.mark.parametrize("quietly", [False, True], ids=["touched", "quietly"])
def test_damage_stays_local_on_a_machine_with_no_spare(reader, kind, change, quietly):
    good, path = served(reader), file_of(reader, kind)
    rewrite(path, CHANGES[change], quietly)
    damaged = path.read_bytes()
    assert_local(reader, good, kind, change)
    assert re.search(re.escape(path.name) + ".*(record|line)", problems(reader))
    problems(reader, repair=True)
    assert path.read_bytes() == damaged
    assert_local(reader, good, kind, change)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "change", ["flip in the first line", "flip in the last line", "deleted line"]
)
def test_repair_takes_what_a_conflict_copy_holds(reader, kind, change):
    good, path = served(reader), file_of(reader, kind)
    shutil.copy(
        path, path.with_name(f"{path.stem} (laptop's conflicted copy 2026-06-02).txt")
    )
    rewrite(path, CHANGES[change])
    assert served(reader) == good
    assert_mended(reader, good)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "size",
    [None, 0, 10, -1, -30],
    ids=lambda size: f"cut to {size}".replace("None", "nothing"),
)
def test_a_missing_or_truncated_file_comes_back_from_the_spare(writer, kind, size):
    good, path = served(writer), file_of(writer, kind)
    path.unlink() if size is None else rewrite(path, lambda data: data[:size])
    assert path.name in problems(writer)
    assert served(writer) == good
    assert_mended(writer, good)


@pytest.mark.parametrize(
    "old, new", [(b"port 5413", b"port 5513"), (b"#00000013 2026", b"#00000013 2027")]
)
def test_a_note_is_found_by_what_its_sound_copy_says(reader, old, new):
    path = file_of(reader, "notes")
    shutil.copy(path, path.with_name(path.name + ".orig"))
    rewrite(path, lambda data: data.replace(old, new))
    assert [hit["id"] for hit in reader.json("recall", "06-01 port 5413")["hits"]] == [
        "13"
    ]
    assert "port 5413" in reader("timeline", "2026-06-01")


def test_a_note_after_a_damaged_last_record_takes_no_id_twice(writer):
    good = served(writer)
    rewrite(file_of(writer, "notes"), CHANGES["flip in the last line"], quietly=True)
    assert writer("note", "the next note").startswith("Saved as #20.")
    assert problems(writer, repair=True) == ""
    assert served(writer) == good | {("20", "the next note")}


def test_a_pin_stays_with_its_note_when_lines_have_moved(reader):
    good, path = served(reader), file_of(reader, "notes")
    rewrite(path, on_line(3, lambda line: b""))
    rewrite(path, on_line(10, lambda line: line * 2))
    reader.drop_caches()
    assert served(reader) <= good
    problems(reader, repair=True)
    assert served(reader) <= good
    assert {pair for pair in served(reader) if "pinned" in pair} == {
        (name, "pinned") for name in "567"
    }


def test_a_folder_among_the_files_is_ignored(writer):
    good = served(writer)
    (writer.memory / "global" / "notes-old").mkdir()
    assert served(writer) == good


def test_doctor_names_the_record_and_repair_keeps_the_damaged_text(writer):
    path = file_of(writer, "notes")
    rewrite(path, lambda data: data.replace(b"port 5413", b"port 5513"), quietly=True)
    assert "5513" not in writer("wake") + writer("recall", "port")
    error = writer.fails("doctor")
    assert path.name in error and "record 13" in error
    assert writer.shell(error.rpartition("To mend the files: ")[2]).returncode == 0
    assert "no damage" in writer("doctor")
    assert "port 5413" in writer("zoom", "13")
    assert [
        path.name.partition("-")[0] for path in writer.files_holding("port 5513")
    ] == ["damaged"]


@pytest.mark.parametrize("number", [0, 13, 19])
def test_a_note_that_no_copy_holds_is_reported_and_keeps_its_id(writer, number):
    shutil.rmtree(writer.state)
    rewrite(file_of(writer, "notes"), on_line(number, flip_text))
    assert "doctor" in writer("wake")
    assert "doctor" in writer.fails("zoom", number)
    assert f"record {number}" in writer.fails("doctor", "--repair")
    assert writer.files_holding(f"pnrt {5400 + number}")
    assert writer("note", "the next note").startswith("Saved as #20.")


def test_a_missing_file_of_another_machine_is_reported(reader):
    reader("note", "written on the second machine")
    max(
        reader.memory.glob("global/notes-*"), key=lambda path: path.stat().st_size
    ).unlink()
    assert "#20 " in reader("wake") and "doctor" in reader("wake")
    assert "#0-19" in reader.fails("doctor")


def test_an_editor_that_trims_lines_does_no_harm(writer):
    good = served(writer)
    for kind in KINDS:
        rewrite(
            file_of(writer, kind),
            lambda data: b"\n".join(line.rstrip() for line in data.splitlines()),
        )
    assert served(writer) == good
    assert writer("note", "the next note").startswith("Saved as #20.")
    assert served(writer) == good | {("20", "the next note")}


@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_spare_does_not_spoil_the_memory(writer, kind):
    good = served(writer)
    (spare,) = writer.state.glob(f"*/spare/global/{kind}-*")
    rewrite(spare, CHANGES["flip in the last line"])
    assert served(writer) == good
    assert_mended(writer, good)


CACHE_CHANGES = {
    "emptied": lambda data: b"",
    "halved": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: bytes(len(data)),
    "zeroed at the end": lambda data: data[: len(data) // 2].ljust(len(data), b"\0"),
    "filled at the end": lambda data: data[:-100].ljust(len(data), b"\xff"),
    "flipped early": flip(20),
    "flipped late": flip(-9),
}


@pytest.fixture
def indexed(writer):
    """A memory large enough to have a cache of every kind."""
    writer.fill(8300, "filler {}", day="2026-05-01")
    path = file_of(writer, "notes")
    shutil.copy(path, path.with_name(path.name + ".orig"))
    turns = [
        {"session": "t", "turn": n, "role": "user", "text": f"filler talk {n}"}
        for n in range(30)
    ]
    memo.keep(writer.api(), turns)
    memo.nap(
        writer.api(),
        [(f"{n}-{n + 7}", f"fillers from {n}") for n in range(8200, 8320, 8)],
    )
    writer("index")
    return writer


def answers(m):
    memory = m.api()
    found = [
        memo.search(memory, "port 5413"),
        memo.search(memory, "talk 7"),
        memo.recall(memory, "port 541"),
    ]
    return [
        *found,
        memo.wake(memory),
        memo.timeline(memory, "2026-06-01"),
        memo.zoom(memory, "8288-8319", depth=2),
    ]


def test_a_damaged_cache_changes_no_answer(indexed, monkeypatch):
    monkeypatch.setattr(
        os, "posix_spawn", lambda *words, **options: open("/nowhere")
    )  # no indexing in the background
    good = answers(indexed)
    caches = {path: path.read_bytes() for path in indexed.state.glob("cache/*/*")}
    assert {path.suffix for path in caches} >= {
        ".order",
        ".marks",
        ".tree",
        ".turns",
        ".days",
        ".words",
        ".trigrams",
    }
    for path in caches:
        for name, change in CACHE_CHANGES.items():
            for each, data in caches.items():
                each.write_bytes(change(data) if each == path else data)
            assert answers(indexed) == good, f"{path.name} {name}"


def test_a_fuzzed_index_causes_no_traceback(writer):
    (path,) = writer.state.glob("cache/*/global.words")
    good, sound = served(writer), path.read_bytes()
    used = [at for at, byte in enumerate(sound) if byte]
    for seed in range(SEEDS * 2):
        print("seed", seed)
        chance, data = random.Random(seed), bytearray(sound)
        for at in chance.sample(used, 3):
            data[at] ^= 1 << chance.randrange(8)
        path.write_bytes(data)
        assert served(writer) <= good
        path.write_bytes(data)
        assert problems(writer) == ""


def test_repair_cures_an_index_that_is_wrong_but_well_formed(writer):
    (path,) = writer.state.glob("cache/*/global.words")
    rewrite(path, lambda data: data.replace(b"5413", b"5513"))
    assert "5513" not in str(writer.json("search", "port 5513")["hits"])
    writer("doctor", "--repair")
    assert writer.json("search", "5413")["hits"][0]["id"] == "13"


def mutate(data, chance):
    for _ in range(chance.randint(1, 3)):
        at, size = chance.randrange(len(data) + 1), chance.choice([1, 1, 2, 20, 400])
        junk = (
            chance.choice(
                [
                    b"\n",
                    b"\t",
                    b"\r\n",
                    b"\0",
                    b"\xff",
                    b"#",
                    b"9",
                    b"f",
                    b" ",
                    b"\\",
                    b"-",
                ]
            )
            * size
        )
        middle = chance.choice(
            [b"", junk, junk + data[at : at + size], data[at : at + size] * 2]
        )
        data = data[:at] + middle + data[at + size :]
    return data


def mutate_and_seal(data, chance):
    """Nonsense under a good checksum, as from a faulty script or a later version."""
    lines = data.splitlines(True)
    number = chance.randrange(len(lines))
    line = bytearray(lines[number][:-9])
    for _ in range(chance.randint(1, 3)):
        line[chance.randrange(min(len(line), chance.choice([90, 400])))] = (
            chance.choice(b"019afzn -\t\\=:\xff")
        )
    lines[number] = b"%s%08x\n" % (line, zlib.crc32(line))
    return b"".join(lines)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("mutation", [mutate, mutate_and_seal])
def test_fuzzed_records_cause_no_traceback_and_no_hang(writer, reader, kind, mutation):
    good = served(writer)
    faulthandler.dump_traceback_later(600, exit=True)
    try:
        for seed in range(SEEDS if kind == "notes" else SEEDS // 4):
            print("seed", seed)
            shutil.rmtree(reader.home / ".memo")
            shutil.copytree(writer.memory, reader.memory)
            path = file_of(reader, kind)
            path.write_bytes(mutation(path.read_bytes(), random.Random(seed)))
            for _ in range(2):
                assert served(reader) <= good or mutation is mutate_and_seal
                problems(reader, repair=True)
            saved = memo.note(reader.api(), "the next note")["id"]
            assert memo.zoom(reader.api(), saved)["lines"][0]["text"] == "the next note"
    finally:
        faulthandler.cancel_dump_traceback_later()


def test_status_gives_the_size_on_disk(machine):
    m = machine("sized")
    m.fill(5000)
    on_disk = sum(path.stat().st_size for path in m.memory.rglob("*") if path.is_file())
    assert m.json("status")["bytes"]["memory"] == on_disk
    assert "(2.0 MB, and " in m("status")


@pytest.mark.parametrize("state", ["missing", "cut short"])
def test_repair_says_which_file_it_took_from_the_spare(m, state):
    m.fill(3)
    path = file_of(m, "notes")
    before = m("export")
    os.truncate(path, memo.RECORD)
    if state == "missing":
        path.unlink()
    assert f"Restored from the spare: {path} is {state}" in m("doctor", "--repair")
    shutil.rmtree(m.state)
    assert m("export") == before


def test_repair_blanks_erased_text_that_a_copy_tool_put_back(m):
    m.fill(3, "walrus{}")
    path = file_of(m, "notes")
    older = path.read_bytes()
    m("erase", "1", "--yes")
    path.write_bytes(older)
    assert "rsync -au" in m.fails("doctor")
    m("doctor", "--repair")
    assert m.files_holding("walrus1") == []
    assert "put erased text back" in m("doctor")
