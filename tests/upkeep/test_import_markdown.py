"""What `import` makes of Markdown: notes that are whole, and keep their meaning."""

import datetime
import json

import pytest

COMING = f"{datetime.date.today().year + 3}-01-01 cert expires"
CASES = {
    "lead-in": (
        "Never do these:\n- Push to main\n- Skip tests\n",
        ["Never do these: Push to main", "Never do these: Skip tests"],
    ),
    "lead-in with a full stop": ("Never do these.\n- push", ["Never do these. push"]),
    "lead-in that points on": ("Use none of this.\n- goto", ["Use none of this. goto"]),
    "date in a sentence": ("- 2026-06-01 is the end", ["2026-06-01 is the end"]),
    "embedded file": ("![[map.png]]\n\n- ![[a]]\n- See ![[b]]", ["See ![[b]]"]),
    "lead-in before a gap": ("Avoid:\n\n- Mocks\n", ["Avoid: Mocks"]),
    "table, then bullets": (
        "| Host | Note |\n|---|---|\n| db1 | slow |\n| db2 | fast |\n\n- Use uv\n",
        ["Host: db1; Note: slow", "Host: db2; Note: fast", "Use uv"],
    ),
    "commas in front matter": ("---\ntags: claude, memory\n---\n- A, b\n", ["A, b"]),
    "a line like a header": ("Note, use uv\n\n- Tabs.\n", None),
    "path of headings": (
        "## Production\n### DB\n- port 1\n## Staging\n### DB\n- port 2\n",
        ["Production > DB: port 1", "Staging > DB: port 2"],
    ),
    "wrapped sentence": (
        "We deploy with\nAnsible and then run\n`make check` by hand.\n",
        ["We deploy with Ansible and then run `make check` by hand."],
    ),
    "date in a link": (
        "- [2026-04-28 audit](a.md) done\n",
        ["[2026-04-28 audit](a.md) done"],
    ),
    "paragraph with a date": (
        "2026-04-28 we moved.\n\nUse uv.\n",
        ["we moved.", "Use uv."],
    ),
    "json fence": ('```json\n{"a": 1}\n```\n', ['```json\n{"a": 1}\n```']),
    "heading alone": ("## Use uv\n## CI\n- Node 22\n", ["Use uv", "CI: Node 22"]),
    "after a comment": ("<!-- x --> Use uv\n", ["Use uv"]),
    "after two comments": ("<!-- x --><!-- y --> Use uv\n", None),
    "idle title": ("# Project memory\n- Use uv\n", ["Use uv"]),
    "telling title": ("# Billing\n- Use uv\n", ["Billing: Use uv"]),
    "heading that ends in #": ("## C#\n- Use var\n", ["C#: Use var"]),
    "paragraph after a bold list": (
        "**Never**\n- push\n\nUse uv.",
        ["Never: push", "Use uv."],
    ),
    "tag as a heading": (
        "<never>\n- push\n</never>\n- Use uv\n",
        ["never: push", "Use uv"],
    ),
    "summary as a heading": (
        "<details>\n<summary>Never</summary>\n\n- push\n</details>\n\n- Use uv\n",
        ["Never: push", "Use uv"],
    ),
    "item as a lead-in": ("- Avoid:\n- mocks", ["Avoid: mocks"]),
    "lead-in before a heading": (
        "Never do the following:\n### Git\n- force push",
        ["Never do the following > Git: force push"],
    ),
    "lead-ins in a row": ("Never:\n\nOn main:\n- push", ["Never:\nOn main: push"]),
    "bold lines in a row": (
        "**Never**\n\n**Git**\n- push\n\n**CI**\n- skip",
        ["Never > Git: push", "Never > CI: skip"],
    ),
    "tags in a row": (
        "<never>\n<git>\n- push\n</git>\n- skip\n</never>\n- Use uv",
        ["never > git: push", "never: skip", "Use uv"],
    ),
    "label that is no secret": (
        "**Password Hashing**: bcrypt",
        ["**Password Hashing**: bcrypt"],
    ),
    "date to come": (f"- {COMING}", [COMING]),
    "nested items": ("- Never:\n  - push\n", ["Never:\n  - push"]),
}


def rows(m):
    return [r for r in map(json.loads, m("export").splitlines()) if r["kind"] == "note"]


def notes(m, text, name="notes.md"):
    (m.home / name).write_text(text, "utf-8")
    m("import", name)
    return [row["text"] for row in rows(m)]


@pytest.mark.parametrize("case", CASES)
def test_the_notes_that_a_file_makes(m, case):
    text, expected = CASES[case]
    made = notes(m, text)
    assert made == expected if expected else "use uv" in made[0].lower()


def test_a_lead_in_reaches_a_list_under_a_line_in_bold(m):
    assert "Never" in notes(m, "Never do these:\n\n**Git**\n- Push to main\n")[-1]


def test_a_paragraph_is_dated_by_its_opening(m):
    notes(m, "2026-04-28 we moved.\n\nUse uv.\n")
    assert rows(m)[0]["time"].startswith("2026-04-28")


def test_a_table_among_plain_lines_loses_nothing(m):
    made = notes(m, CASES["table, then bullets"][0], "notes.txt")
    assert made == CASES["table, then bullets"][1]


def test_an_unclosed_fence_of_200000_lines_is_kept(m):
    made = notes(m, "```\n" + "".join(f"row{n}\n" for n in range(200_000)))
    assert sum(text.count("row") for text in made) == 200_000


def test_memos_own_prompt_is_skipped_and_the_rest_is_not(m):
    m("setup", "claude")
    prompt = (m.home / ".claude" / "CLAUDE.md").read_text("utf-8")
    made = notes(m, f"- Use uv\n\n{prompt}\n## CI\n- Node 22\n", "CLAUDE.md")
    assert made == ["Use uv", "CI: Node 22"]
    assert "memo's own prompt" in m("import", "CLAUDE.md")


@pytest.mark.parametrize(
    "fields, expected",
    [
        ("globs: *.ts,src/*.{js,tsx}", "For *.ts,src/*.{js,tsx}: No any"),
        ('globs: ["a/*", "b/*"]', "For a/*, b/*: No any"),
        ("globs:\n  - a/*\n  - b/*", "For a/*, b/*: No any"),
        ("description:\nglobs:\nalwaysApply: false", "No any"),
        ("globs: *.ts\nalwaysApply: true", "No any"),
    ],
)
def test_a_cursor_rule_carries_its_globs(m, fields, expected):
    assert notes(m, f"---\n{fields}\n---\n- No any\n", "ts.mdc") == [expected]


def test_a_date_in_front_matter_dates_the_notes(m):
    assert notes(m, "---\ndate: 2026-04-28\n---\n- Use uv\n") == ["Use uv"]
    assert rows(m)[0]["time"].startswith("2026-04-28")


def test_a_long_lead_in_is_said_once_in_full_and_then_by_its_last_sentence(m):
    lead = "We lost a week of work last spring. " * 4 + "Never do these:"
    made = notes(m, f"{lead}\n- Push\n- Rebase\n")
    assert made == [lead, "Never do these: Push", "Never do these: Rebase"]


def test_a_long_lead_in_of_one_sentence_is_repeated_from_a_whole_word(m):
    lead = "On " + "production, " * 12 + "never do these:"
    end = "…" + "production, " * 8 + "never do these:"
    assert notes(m, f"{lead}\n- Push\n") == [lead, f"{end} Push"]
