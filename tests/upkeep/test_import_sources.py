"""How `import` is told what to read: paths, folders, --format and --dry-run."""

import json

import pytest


def texts(m):
    rows = map(json.loads, m("export").splitlines())
    return [row["text"] for row in rows if row["kind"] == "note"]


def put(m, name, text):
    (m.home / name).parent.mkdir(parents=True, exist_ok=True)
    (m.home / name).write_text(text, "utf-8")
    return name


def test_several_paths_and_folders_at_once(m):
    put(m, "memory-bank/techContext.md", "- Use uv\n")
    put(m, "memory-bank/deep/progress.md", "# Status\n- Login works\n")
    put(m, "memory-bank/logo.png", "")
    reply = m("import", put(m, "a.txt", "Tabs\n"), "memory-bank", "a.txt")
    assert texts(m) == ["Tabs", "techContext: Use uv", "deep > Status: Login works"]
    assert "logo.png" in reply


def test_one_bad_file_keeps_all_out_and_is_named(m):
    paths = put(m, "a.md", "- Tabs\n"), put(m, "b.jsonl", '{"text":"a"}\n{"text":}\n')
    assert "b.jsonl, line 2" in m.fails("import", *paths)
    assert texts(m) == []


@pytest.mark.parametrize(
    "text",
    [
        '{"text":"a"}\n{"text":"b"}\n{"text":}\n' + '{"text":"c"}\n' * 4,
        '[\n{"text":"a"},\n{"text":},\n' + '{"text":"c"},\n' * 3 + '{"text":"d"}]\n',
    ],
    ids=["lines", "list"],
)
def test_bad_json_is_reported_on_its_own_line(m, text):
    assert "Line 3:" in m.fails("import", put(m, "a.json", text))


def test_further_columns_are_kept(m):
    m("import", put(m, "a.csv", "date,text,owner\n2026-06-01,Use uv,ops\n"))
    assert texts(m) == ["Use uv; owner: ops"]


@pytest.mark.parametrize("header", ["date\n", "deadline\n", ""])
def test_a_table_of_dates_alone_is_refused(m, header):
    path = put(m, "a.csv", header + "2026-06-01\n2026-06-02\n")
    assert "no text column" in m.fails("import", path)


def test_format_overrules_the_name(m):
    m("import", put(m, "a.csv", "We use\nAnsible, daily\n"), "--format", "markdown")
    m("import", "-", "--format", "csv", stdin="host,port\ndb1,5433\n")
    assert texts(m) == ["We use Ansible, daily", "host: db1; port: 5433"]
    assert "markdown" in m.fails("import", "a.csv", "--format", "yaml")


def test_a_dry_run_shows_the_notes_and_writes_nothing(m):
    def files():
        return {p: p.is_file() and p.read_bytes() for p in m.memory.rglob("*")}

    m("import", put(m, "a.md", "Never:\n- Push to main\n- Skip tests\n"))
    put(m, "a.md", "Never:\n- Push to main or prod\n- Skip tests\n")
    before = files()
    reply = m("import", "a.md", "--dry-run")
    assert "Never: Push to main or prod" in reply and "would be replaced" in reply
    assert "Would import 2" in m("import", "a.md", "--dry-run", "--project", "shop")
    assert files() == before


def test_the_rules_of_a_subfolder_carry_its_name(m):
    shop = m.repository("shop")
    put(m, "shop/AGENTS.md", "- Use uv\n")
    put(m, "shop/web/AGENTS.md", "- Use pnpm\n")
    m("import", "AGENTS.md", "web/AGENTS.md", cwd=shop)
    assert texts(m) == ["Use uv", "In web: Use pnpm"]


def test_namesakes_in_subfolders_carry_their_folders(m):
    for name in ("production", "staging"):
        put(m, f"docs/{name}/db.md", "- Port 5433\n")
    m("import", "docs")
    assert texts(m) == ["production > db: Port 5433", "staging > db: Port 5433"]


def test_each_file_of_a_folder_is_read_in_its_own_format(m):
    put(m, "notes/a.csv", "date,text\n2026-06-01,Use uv\n")
    put(m, "notes/b.jsonl", '{"time": "2026-06-02", "text": "Use ruff"}\n')
    put(m, "notes/c.txt", "2026-06-03 Use tabs\n")
    m("import", "notes")
    assert texts(m) == ["Use uv", "Use ruff", "Use tabs"]


def test_what_is_hidden_in_a_folder_is_named_and_read_only_on_request(m):
    put(m, "notes/a.md", "- Use uv\n")
    put(m, "notes/.drafts/b.md", "- Use pip\n")
    put(m, "notes/.git/c.md", "- Use conda\n")
    reply = m("import", "notes")
    assert "hidden" in reply and ".drafts" in reply and ".git" not in reply
    assert texts(m) == ["a: Use uv"]
    m("import", "notes/.drafts")
    assert texts(m) == ["a: Use uv", "b: Use pip"]


def test_json_that_is_nested_too_deeply_is_refused(m):
    deep = '{"text": "b", "more": ' + "[" * 200_000 + "]" * 200_000 + "}"
    error = m.fails("import", put(m, "a.jsonl", f'{{"text": "a"}}\n{deep}\n'))
    assert "Line 2" in error and "nested too deeply" in error
    assert texts(m) == []


def test_a_reply_names_500_things_left_out_and_json_names_all(m):
    lines = [f"2026-06-01 <fact {n}>\n" for n in range(503)]
    name = put(m, "a.txt", "".join(lines) + "2026-06-01 Use uv\n")
    reply = m("import", name)
    assert reply.count("left out a placeholder") == 500
    assert reply.endswith("--json names 3 more.\n")
    assert len(m.json("import", name)["closing"]) == 503
    assert texts(m) == ["Use uv"]


def test_a_dry_run_says_that_it_shows_only_5000_notes(m):
    lines = "".join(f"2026-06-01 note {n}\n" for n in range(5001))
    reply = m("import", put(m, "a.txt", lines), "--dry-run")
    assert "Would import 5,001 notes" in reply and "the first 5,000" in reply
    assert reply.count("#new ") == 5000 and "note 5000" not in reply


def test_the_mcp_memory_servers_graph_is_read_as_one_object(m):
    ada = {"name": "Ada", "entityType": "person", "observations": ["Likes tea"]}
    job = {"from": "Ada", "relationType": "works_at", "to": "Acme"}
    graph = json.dumps({"entities": [ada], "relations": [job]}, indent=2)
    m("import", put(m, "graph.json", graph))
    assert texts(m) == ["Ada (person): Likes tea", "Ada works_at Acme"]


def test_a_file_in_claudes_memory_that_holds_no_notes_is_named(m):
    put(m, "memory/MEMORY.md", "- Use uv\n")
    put(m, "memory/tidy.sh", "echo tidy\n")
    assert "tidy.sh: left out this file" in m("import", "memory")
    assert texts(m) == ["Use uv"]
