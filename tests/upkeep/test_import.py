"""`import` of people's files and of OptMem folders, and the round trip by `export`."""

import json
import random
import shutil
import subprocess

import pytest
from support import SAMPLES
from support.files import contents

import memo

OPTMEM = SAMPLES / "optmem-folder"


def rows(m):
    return [json.loads(line) for line in m("export", "--format", "jsonl").splitlines()]


def imported(m, text, *words):
    m("import", "-", *words, stdin=text)
    return [f"{row['time'][:10]} {row['text']}" for row in rows(m)]


def test_the_sample_comes_in_word_for_word_and_only_once(m):
    text = (SAMPLES / "notes.txt").read_text(encoding="utf-8")
    assert imported(m, text) == text.splitlines()
    assert m.json("import", SAMPLES / "notes.txt")["added"] == 0
    assert imported(m, text + "2026-12-01 one more\n") == [
        *text.splitlines(),
        "2026-12-01 one more",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff2026-06-01 first\r\n\r\n2026-06-13 second, é",
        "2026-06-13 second, é\n2026-06-01 first\n",
        "2026/6/1\tfirst\n2026.06.13: second, é\n",
        "2026-06-01\xa0first\n\x1b[32m2026-06-13 second, é\x1b[0m\n",
        "01/06/2026 first\n13/06/2026 second, é\n",
        "06/01/2026 first\n06/13/2026 second, é\n",
        "1 June 2026 - first\nSat, Jun 13th, 2026 9:30 pm second, é\n",
        "- **2026-06-01:** first\n- [2026-06-13] second, é\n",
        "# Diary\n\n## 2026-06-01\n- first\n\n## 2026-06-13\n1. second,\n   é\n",
        'date,text\n2026-06-01,first\n2026-06-13,"second, é"\n',
        "My notes\n\nNote;Date\nfirst;1.6.2026\n;\nsecond, é;13.6.2026\n",
        "| Date | Note |\n|---|---|\n"
        "| 2026-06-01 | first |\n| 2026-06-13 | second, é |\n",
        '{"time":"2026-06-01T23:00:00-05:00","text":"first"}\n'
        '{"time":1781344800,"text":"second, \\u00e9"}\n',
        '[\n{"date": "2026-06-01", "content": "first"},\n'
        '{"date": "2026-06-13", "content": "second, é"}\n]',
    ],
)
def test_the_same_notes_in_many_spellings(m, text):
    assert imported(m, text) == ["2026-06-01 first", "2026-06-13 second, é"]


@pytest.mark.parametrize(
    "text, notes",
    [
        (
            "---\nname: notes\n---\n# Memory\n\n- one\n* two\n\nIt\nwraps.\n",
            ["one", "two", "It wraps."],
        ),
        (
            "- Run:\n  ```\n  - make\n  ```\n- two\n",
            ["Run:\n  ```\n  - make\n  ```", "two"],
        ),
        ("First line\nSecond line\n", ["First line", "Second line"]),
        ("- Watch CPU, memory, disk\n- two\n", ["Watch CPU, memory, disk", "two"]),
        ("Note, the port is 5433.\nUse uv.\n", ["Note, the port is 5433.", "Use uv."]),
        (
            "- 3.11.10 is our Python\n- 1.14.22 broke CI\n",
            ["3.11.10 is our Python", "1.14.22 broke CI"],
        ),
        ("<details>\n\n- one\n- ...\n\n</details>\n", ["one"]),
        ("<!--\nKeep this short.\n-->\n- one\n", ["one"]),
    ],
)
def test_undated_markdown(m, text, notes):
    assert [line[11:] for line in imported(m, text)] == notes


def test_a_paragraph_above_a_dated_line_is_no_title(m):
    text = (
        "# Memory\n\nAda prefers tabs.\n\nNever push to main.\n\n"
        "2026-06-01 Moved to Fly.\n"
    )
    assert {line[11:] for line in imported(m, text)} == {
        "Ada prefers tabs.",
        "Never push to main.",
        "Moved to Fly.",
    }


@pytest.mark.parametrize(
    "text",
    [
        ":memo: is an emoji",
        "50:50 split agreed",
        "<!-- x --> is a comment",
        "*.pyc",
        "-5 C",
    ],
)
def test_the_start_of_a_text_is_not_taken_for_part_of_its_date(m, text):
    assert imported(m, f"2026-06-01 {text}\n2026-06-02 12:00 -10 C\n") == [
        f"2026-06-01 {text}",
        "2026-06-02 -10 C",
    ]


def test_a_line_that_comes_twice_is_two_notes(m):
    m(
        "import",
        "-",
        stdin=(
            "2026-06-01T09:00Z same\n"
            "2026-06-01T09:00+01:00 other\n"
            "2026-06-01T09:00Z same\n"
        ),
    )
    assert len({row["key"] for row in rows(m)}) == 3


def test_an_ambiguous_date_is_asked_about(m):
    assert "--dates" in m.fails("import", "-", stdin="01/02/2026 x\n")
    assert imported(m, "01/02/2026 x\n", "--dates", "mdy") == ["2026-01-02 x"]


@pytest.mark.parametrize(
    "text",
    [
        b"2026-06-01 good\n2026-02-30 no such day\n",
        b"2026-06-01 good\n2026-06-02 caf\xe9\n",
        b"2026-06-01 good\n2026-06-02 " + b"x" * 70_000,
        b"13/06/2026 good\n06/13/2026 the other way round\n",
        b'{"text": "good"}\n{"text": \n',
        b'{"text": "good"}\n{"time": "2026-06-01"}\n',
        b'{"text": "good"}\n{"text": "x", "role": "user"}\n',
        b"date,text\n2026-06-01,one,two\n",
    ],
    ids=lambda text: ascii(text[-20:]),
)
def test_a_bad_line_is_named_and_nothing_is_written(m, text):
    (m.cwd / "notes").write_bytes(text)
    assert m.fails("import", "notes").startswith("Line 2:")
    assert m.json("wake")["lines"] == []


def test_a_bad_line_of_plain_text_is_named(m):
    assert m.fails(
        "import", "-", stdin="One.\n" + "X" * 70_000 + "\nThree.\nFour.\n"
    ).startswith("Line 2:")


def test_a_wrong_path_is_explained(m):
    assert "nowhere.md" in m.fails("import", "nowhere.md")
    assert "Name a file" in m.fails("import", m.cwd)


def test_import_goes_where_a_note_would_unless_told(m):
    shop = m.repository("shop")
    for words in ([], ["--global"], ["--project", "blog"]):
        m("import", "-", *words, stdin=f"- with {words}", cwd=shop)
    assert sorted(hit["id"] for hit in m.json("recall", "with", "--all")["hits"]) == [
        "blog:0",
        "g0",
        "shop:0",
    ]


def test_turns_take_no_positions_and_cause_no_naps(m):
    turns = [
        {
            "session": "s",
            "turn": str(n),
            "time": "2026-06-01T09:00:00Z",
            "role": "user",
            "text": "hi",
        }
        for n in range(9)
    ]
    for added in (9, 0):
        assert (
            m.json("import", "-", stdin="\n".join(map(json.dumps, turns)))["added"]
            == added
        )
    assert m("note", "first") == "Saved as #0.\n"


def test_a_killed_import_resumes_without_doubling(m):
    lines = [f"2026-06-01 note {n} {'x' * 200}\n" for n in range(13_000)]
    (m.cwd / "big.txt").write_text("".join(lines))
    with subprocess.Popen(
        [m.launcher, "import", "big.txt"],
        cwd=m.cwd,
        env=m.env,
        stdout=subprocess.DEVNULL,
    ) as job:
        while job.poll() is None and not any(
            path.stat().st_size for path in m.memory.glob("global/notes-*")
        ):
            pass
        job.kill()
    assert m("wake").endswith("You are awake.\n")
    assert imported(m, "".join(lines)) == [line.strip() for line in lines]


def test_an_empty_memory_exports_nothing(m):
    assert m("export") == ""


def test_an_export_reads_back_whole(m, machine):
    shop, origin = (
        m.repository("shop", "git@example.com:acme/shop"),
        "https://example.com/acme/shop",
    )
    m.fill(120)
    m("note", "a rule", "--pin")
    m(
        "note",
        "two\nlines " + "long " * 200,
        "--replaces",
        3,
        env={"CODEX_THREAD_ID": "t1"},
    )
    m("note", "passing", "--expires", "7d")
    m("erase", 9, "--yes")
    m.pay_naps()
    m("note", "in shop", cwd=shop)
    memo.keep(
        m.api(shop),
        [
            {
                "session": "s",
                "turn": "1",
                "role": "user",
                "speaker": "Ada",
                "text": " hello\n",
            }
        ],
    )
    other = machine("other")
    for _ in range(2):
        other("import", "-", stdin=m("export"))
        assert rows(other) == rows(m)
    assert other("wake", cwd=other.repository("clone", origin)) == m("wake", cwd=shop)


def test_an_import_does_not_bring_back_what_was_erased(m):
    m.fill(8, "pelican {}")
    m("nap", "0-7", "tells of pelican 3")
    backup = m("export")
    m("erase", 3, "--yes")
    m("import", "-", stdin=backup)
    m.fill(8, "pelican {}")
    assert m.files_holding("pelican 3") == []


def test_a_column_can_make_a_todo(m):
    m("import", "-", stdin='{"text": "Ship it", "todo": true}')
    assert "[todo] Ship it\n" in m("wake")


# Coming from OptMem


def test_an_optmem_folder_keeps_its_ids_dates_and_summaries(m):
    before = contents(OPTMEM)
    reply = m("import", OPTMEM, cwd=m.repository("shop"))
    assert "40 notes, 8 summaries into global" in reply
    assert m("recall", ".").splitlines() == [
        line.strip() for line in before[OPTMEM / "LOG.txt"].decode().splitlines()
    ]
    summaries = [
        line.strip() for line in before[OPTMEM / "TREE/16"].decode().splitlines()
    ]
    assert [line["text"] for line in m.json("zoom", "0-31")["lines"]] == summaries
    assert not (m.memory / "config").exists()
    m.shell(reply.partition("its settings too: ")[2])
    assert m.json("config")["config"]["WAKE_LINES"] == 24
    assert m.pay_naps() == m.json("import", OPTMEM)["added"] == 0
    assert contents(OPTMEM) == before


def test_optmem_summaries_are_not_put_over_other_notes(m):
    m.fill(3)
    m("import", OPTMEM)
    assert m.pay_naps() == 8


@pytest.mark.parametrize(
    "junk", ["<your line>", "--help", "\x1b[2J", "key " + "ghp" + "_" + "q7Zk2Xw9" * 4]
)
def test_what_optmem_let_in_does_not_stop_the_move(m, junk):
    log = shutil.copytree(OPTMEM, m.home / "optmem") / "LOG.txt"
    with log.open("ab") as file:
        for record in (f"#40 2026-08-01 {junk}", "#41 2026-08-01 the last"):
            file.write(record.encode().ljust(319) + b"\n")
        file.write(b"#42 2026-08-01 torn")
    m("import", log.parent)
    assert m("wake").endswith("#41 2026-08-01 the last\nYou are awake.\n")
    assert m.files_holding("q7Zk2Xw9") == []


@pytest.mark.parametrize("words", [["wake"], ["note", "x"], ["init"], ["status"]])
def test_an_optmem_folder_at_memory_dir_names_the_step(m, words):
    folder = shutil.copytree(OPTMEM, m.home / "old memory")
    before = contents(folder)
    message = m.fails(*words, env={"MEMORY_DIR": str(folder)})
    assert "Imported 40 notes" in m.shell(message.partition("run: ")[2]).stdout
    assert contents(folder) == before


# Fuzzing: any input is either taken or refused with a MemoError.

SEEDS = [
    b"2026-06-01 one\n13/06/2026 09:30 two\nJune 3, 2026: three\n",
    b"---\na: b\n---\n## 2026-06-01\n- one\n  two\n```\ncode\n```\n",
    b'date,text,pinned\n2026-06-01,"one, ""two""",true\n',
    b'{"time": "2026-06-01T09:00:00+01:00", "text": "one", '
    b'"expires": "2030-01-01", "project": "p"}\n',
    b'[{"session": "s", "turn": 1, "role": "user", "time": 1780000000, '
    b'"text": "\\u00e9"}]',
]
SPLINTERS = [
    *(bytes([byte]) for byte in b'\n\r\0\xff"\\,;:-#=[]{}09 '),
    b"\\ud800",
    b"null",
    b"1e999",
    "٣²".encode(),
]


def mutate(rng, data):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        data = data[:at] + rng.choice([b"", *SPLINTERS]) + data[at + rng.randrange(3) :]
    return data


def attempt(m, data):
    """How many notes and turns came in. A refusal brings in none."""
    (m.cwd / "input").write_bytes(data)
    try:
        return memo.import_(m.api(), str(m.cwd / "input"))["added"]
    except memo.MemoError as error:
        assert "Nothing was imported" in str(error), data
        return 0


def test_mangled_files(m):
    rng = random.Random(1)
    added = sum(attempt(m, mutate(rng, rng.choice(SEEDS))) for _ in range(400))
    assert sum(row["kind"] != "marks" for row in rows(m)) == added > 100
    m("doctor")
    m("wake", "--all")


def test_json_fields_of_any_type(m):
    rng = random.Random(2)
    fields = """time text kind role session turn key project expires pinned erased
        replaced_by summaries line""".split()
    summary = {
        "notes": 1e999,
        "sum": 0,
        "text": "x",
        "first": "2026-06-01",
        "last": "2026-06-01",
    }
    values = [
        None,
        True,
        -1,
        1e999,
        "",
        "user",
        "turn",
        "0" * 16,
        "\ud800",
        "0001-01-01",
        "9999-12-31 23:59 -12",
    ]
    added = 0
    for _ in range(400):
        row = {
            name: rng.choice([*values, [], {}, [[]], [summary]])
            for name in rng.sample(fields, 2)
        }
        added += attempt(m, json.dumps({"text": "x", **row}).encode())
    m("doctor")
    m("wake", "--all")
    assert sum(row["kind"] != "marks" for row in rows(m)) == added > 100


def test_mangled_config_files(m):
    rng = random.Random(3)
    m.fill(40)
    for _ in range(100):
        (m.memory / "config").write_bytes(
            mutate(rng, b"WAKE_LINES = 24 # few\nENTRY_CHARS=90\nPROJECTS = off\n")
        )
        assert memo.wake(m.api())["lines"][-1]["id"].endswith("39")


@pytest.mark.parametrize(
    "source, texts",
    [
        ("line one\nline two\nline three\n", ["line one", "line two", "line three"]),
        (
            "---\n- after a rule\n- second\n---\n- third\n",
            ["after a rule", "second", "third"],
        ),
        (
            "# Memory\n## Alpha\n- uses redis\n## Beta\n- uses redis\n",
            ["Alpha: uses redis", "Beta: uses redis"],
        ),
    ],
)
def test_no_line_of_undated_text_is_lost_or_run_together(m, source, texts):
    m("import", "-", stdin=source)
    assert [hit["text"] for hit in m.json("recall", ".")["hits"]] == texts


def test_a_key_inside_a_label_is_removed(m):
    secret = "q7Zk2Xw9" * 4
    turn = {"session": f"run-ghp_{secret}", "role": "user", "text": "hello"}
    assert m.json("import", "-", stdin=json.dumps(turn))["added"] == 1
    assert m.files_holding(secret) == []


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("notes.txt", "2026-06-01 We use uv"),
        ("notes.jsonl", '{"time": "2026-06-01", "text": "We use uv"}'),
        ("notes.json", '[\n{"time": "2026-06-01", "text": "We use uv"}\n]'),
    ],
)
def test_a_title_line_is_left_out_and_named(m, name, body):
    (m.home / name).write_text(f"\nMy notes\n\n{body}\n")
    assert "Line 2: left out the title: My notes" in m("import", name)
    assert [row["text"] for row in rows(m)] == ["We use uv"]


@pytest.mark.parametrize(
    ("limit", "name", "body", "message"),
    [
        ("LINE_BYTES", "a.md", "word " * 50, "A line holds at most"),
        ("LINE_BYTES", "a.csv", "text\n" + "word " * 50, "A line holds at most"),
        ("JSON_ENTRY_CHARS", "a.json", "[{\n" + '"a": 1,\n' * 99, "An entry holds"),
    ],
)
def test_input_past_a_limit_is_refused(m, monkeypatch, limit, name, body, message):
    (path := m.home / name).write_text(body)
    monkeypatch.setattr(memo, limit, 100)
    with pytest.raises(memo.MemoError, match=message):
        memo.import_(m.api(), path)
    assert rows(m) == []
