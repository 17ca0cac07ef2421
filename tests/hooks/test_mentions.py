"""What the hook recalls as the agent opens files, meets errors and is given tasks."""

import json
import re
import subprocess
import sys

import pytest
from support import ROOT

import memo

DEAD_END = "Dead end: caching in pool.py broke failover"
STRIPE = "No module named 'stripe' was fixed by running uv sync --extra billing"
NO_STRIPE = "running 2 tests\nModuleNotFoundError: No module named 'stripe'"


class Agent:
    """Claude Code at work in a repository. Its calls return the recalled texts."""

    def __init__(self, m):
        self.m, self.root, self.session = m, m.repository("shop"), "s1"
        m.fill(60, "Crate {} was weighed at the dock", cwd=self.root)

    def knows(self, *notes):
        for note in notes:
            self.m("note", note, cwd=self.root)

    def hook(self, event, **fields):
        payload = {"session_id": self.session, "cwd": str(self.root)}
        self.payload = json.dumps(payload | {"hook_event_name": event, **fields})
        done = self.m.run("hook", "claude", stdin=self.payload)
        assert (done.returncode, done.stderr) == (0, "")
        if not done.stdout:
            return []
        text = json.loads(done.stdout)["hookSpecificOutput"]["additionalContext"]
        return re.findall(r"(?m)^#\S+ \S+ (?:\[.*?\] )*(.*)", text)

    def opens(self, name, source="", tool="Read"):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source, encoding="utf-8")
        call = {"tool_name": tool, "tool_input": {"file_path": str(path)}}
        return self.hook("PostToolUse", **call, tool_response={"type": "text"})

    def fails(self, output):
        call = {"tool_name": "Bash", "tool_input": {"command": "sh check.sh"}}
        return self.hook("PostToolUseFailure", **call, error=f"Exit code 1\n{output}")

    def is_asked(self, prompt):
        return self.hook("UserPromptSubmit", prompt=prompt)


@pytest.fixture
def agent(m):
    return Agent(m)


# Files


def test_a_file_brings_the_note_that_names_it_once(agent):
    agent.knows(DEAD_END, "spool.py is generated", "The pool has ten connections")
    assert agent.opens("src/db/pool.py") == [DEAD_END]
    assert agent.opens("src/db/pool.py", tool="Edit") == []
    agent.session = "s2"
    assert agent.opens("src/db/pool.py", tool="Edit") == [DEAD_END]


@pytest.mark.parametrize("folder", [".claude/worktrees/fix", "../shop-fix"])
def test_a_file_in_another_worktree_is_the_projects_file(agent, folder):
    agent.opens("src/db.py")
    agent.m.git(agent.root, "add", ".")
    agent.m.git(agent.root, "commit", "-m", "Begin")
    agent.m.git(agent.root, "worktree", "add", folder)
    agent.knows(rule := "Never cache in src/db.py")
    assert agent.opens(f"{folder}/src/db.py") == [rule]


def test_a_note_that_the_wake_showed_is_not_recalled(agent):
    agent.knows(DEAD_END, STRIPE)
    assert {DEAD_END, STRIPE} <= set(agent.hook("SessionStart", source="startup"))
    assert agent.opens("src/db/pool.py") == agent.fails(NO_STRIPE) == []


def test_a_replaced_note_is_not_recalled(agent):
    agent.knows(DEAD_END)
    agent.m("note", "pool.py may cache now", "--replaces", 60, cwd=agent.root)
    assert agent.opens("src/db/pool.py") == ["pool.py may cache now"]


def test_the_three_plainest_notes_are_given(agent):
    notes = [
        "src/db/pool.py is hot",
        "pool.py is old",
        "open_pool blocks",
        "src/db is frozen",
    ]
    agent.knows(*notes)
    assert agent.opens("src/db/pool.py", "def open_pool():\n") == notes[:3]


def test_a_common_name_counts_only_with_its_folder(agent):
    agent.knows("index.ts is a barrel", "README.md is long", "cart/index.ts is lazy")
    assert agent.opens("src/auth/index.ts") == agent.opens("docs/README.md") == []
    assert agent.opens("src/cart/index.ts") == ["cart/index.ts is lazy"]


def test_a_path_does_not_mean_a_namesake_elsewhere(agent):
    agent.knows("server/udp.go drops big packets")
    assert agent.opens("client/udp.go") == []
    assert agent.opens("server/udp.go") == ["server/udp.go drops big packets"]


@pytest.mark.parametrize("folder", ["config/legacy", "config/legacy/"])
def test_a_folder_means_the_files_directly_in_it(agent, folder):
    agent.knows(note := f"Add no options to {folder}.", "The legacy team has left")
    assert agent.opens("pkg/config/legacy/old/a.go") == []
    assert agent.opens("pkg/legacy/a.go") == []
    assert agent.opens("pkg/config/legacy/a.go") == [note]


@pytest.mark.parametrize(
    ("file", "source", "name"),
    [
        ("a.py", "async def drain_queue(queue):\n", "drain_queue"),
        ("a.py", "MAX_RETRIES: int = 3\n", "MAX_RETRIES"),
        ("a.ts", "export const useCart = () => {\n", "useCart"),
        ("a.js", "export async function flushAll (x) {\n", "flushAll"),
        ("a.go", "func (s *Service) keepAlive(n int) error {\n", "keepAlive"),
        ("a.rs", "pub(crate) struct PathRouter<S> {\n", "PathRouter"),
        ("a.rs", "pub fn nest_at() {\n", "nest_at"),
        ("A.java", "public class TotalPrice {\n", "TotalPrice"),
        ("a.c", "static int *parse_header(char *s) {\n", "parse_header"),
        ("a.h", "#define RING_SIZE 64\n", "RING_SIZE"),
        ("a.rb", "module GiftCoupon\n", "GiftCoupon"),
        ("a.sql", "CREATE TABLE order_items (\n", "order_items"),
    ],
)
def test_a_file_brings_the_note_on_a_name_that_it_defines(agent, file, source, name):
    agent.knows(note := f"Ask Ingrid before changing {name}.")
    assert agent.opens(file, source) == [note]


@pytest.mark.parametrize(
    ("file", "source"),
    [
        ("a.py", "from b import drain_queue\ndrain_queue()\n"),
        ("a.py", "def drain():\n    drain_queue = 1\n"),
        ("a.py", "# def drain_queue():\n"),
        ("a.js", "const drain_queue = require('b')\n"),
        ("a.js", "drain_queue('now', () => {\n"),
        ("a.rs", "impl Service for A {\n    fn drain_queue() {\n"),
        ("A.java", "class A {\n    @Override\n    void drain_queue() {\n"),
        ("guide.md", "def drain_queue():\n"),
        ("node_modules/b/a.js", "function drain_queue() {\n"),
    ],
)
def test_a_name_that_is_plain_or_defined_elsewhere_brings_nothing(agent, file, source):
    agent.knows("drain_queue must drain everything")
    assert agent.opens(file, source) == []


def test_a_chinese_note_needs_no_spaces_around_a_name(agent):
    agent.knows(
        by_name := "不要在pool.py里加缓存", defined := "调用drain_queue前先加锁"
    )
    assert agent.opens("src/pool.py") == [by_name]
    assert agent.opens("src/jobs.py", "def drain_queue():\n") == [defined]


def test_opening_a_file_loads_no_slow_module(agent):
    agent.knows(DEAD_END)
    assert agent.opens("src/cart.py", "def add_item():\n") == []
    code = f"import sys; sys.path.append({str(ROOT)!r}); import memo; memo.main()"
    done = subprocess.run(
        [sys.executable, "-I", "-S", "-X", "importtime", "-c", code, "hook", "claude"],
        input=agent.payload.replace('"s1"', '"s2"'),
        env=agent.m.env,
        capture_output=True,
        text=True,
    )
    loaded = {line.split()[-1] for line in done.stderr.splitlines()}
    assert "zlib" in loaded and not loaded & {"re", "json", "sqlite3"}


# Errors


@pytest.mark.parametrize(
    ("note", "output"),
    [
        (STRIPE, NO_STRIPE),
        (
            "No rule to make target 'web' means that the checkout is old",
            "make: *** No rule to make target 'web'.  Stop.",
        ),
        (
            "Index out of bounds in the router came from an empty path",
            "thread 'main' panicked at src/main.rs:1:49:\nindex out of bounds: 0",
        ),
        (
            "EMFILE in the watcher: raise the ulimit",
            "Error: EMFILE: too many open files, watch '/home/you/shop/src'",
        ),
        ("TS2589 comes from the zod schema", "a.ts(1,7): error TS2589: Too deep."),
        ("数据库连接超时是因为没开代理", "正在启动\n错误：数据库连接超时"),
        ("报 dubious ownership 时加上 safe.directory", "fatal: dubious ownership"),
    ],
)
def test_an_error_brings_the_note_that_quotes_it_once(agent, note, output):
    agent.knows(note)
    assert agent.fails(output) == [note]
    assert agent.fails(output) == []


def test_an_error_is_found_amid_long_output(agent):
    agent.knows(STRIPE)
    steps = [f"step {n} is done" for n in range(200)]
    assert agent.fails("\n".join([*steps[:99], NO_STRIPE, *steps[99:]])) == [STRIPE]


def test_an_error_brings_a_note_whose_words_are_spread_over_its_lines(agent):
    agent.knows(note := "ARM builds need cross, or the linker says wrong format")
    output = """error: linking with `cc` failed for the ARM target
        = note: some arguments of the linker are omitted
        = note: crt1.o: adding symbols: file in wrong format"""
    assert agent.fails(output) == [note]


def test_what_every_failure_of_a_command_prints_brings_nothing(agent):
    agent.knows(
        "npm test sets TZ=UTC, and calling vitest directly skips that",
        "The projects are Warehouse.Api, Warehouse.Domain and Warehouse.Tests",
    )
    outputs = [
        "> TZ=UTC vitest run\n\n FAIL  cart.test.ts > adds up\nexpected 3 to be 4",
        "Failed Warehouse.Tests.Domain.PalletTests.Has_a_tare [6 ms]",
    ]
    assert [agent.fails(output) for output in outputs] == [[], []]


def test_an_error_that_only_shares_words_brings_nothing(agent):
    agent.knows(
        "Exit code 137 means that the runner is out of memory",
        "In the container, git needs a safe directory",
        "A route that is added late raises an AssertionError",
        "FST_ERR_DEC_ALREADY_PRESENT comes from a plugin that is loaded twice",
        "数据库每天备份",
    )
    outputs = [
        "",
        "fatal: not a git repository (or any of the parent directories): .git",
        "test_cart.py:4: AssertionError",
        "code: 'FST_ERR_SCH_MISSING_ID',",
        "错误：数据格式不对",
    ]
    assert [agent.fails(output) for output in outputs] == [[]] * 5


def test_an_error_brings_the_turn_that_met_it_and_the_answer(agent):
    said = {"user": NO_STRIPE.splitlines()[1], "assistant": "I ran uv sync."}
    turns = [{"session": "old", "role": r, "text": text} for r, text in said.items()]
    memory = memo.Memory(agent.m.api().folder, cwd=str(agent.root), home=agent.m.home)
    memo.keep(memory, turns)
    assert agent.fails(NO_STRIPE)[-1].endswith("I ran uv sync.")


# Prompts


def test_a_long_task_brings_a_note_with_a_few_of_its_rare_words(agent):
    agent.knows(note := "inotify gets no events on SMB mounts, so scans need polling")
    prompt = """A customer reports that scans saved to their Synology over SMB mounts
        sit in the inbox until they restart the container. Draft a polite reply."""
    assert agent.is_asked(prompt) == [note]


def test_everyday_words_or_one_rare_word_bring_nothing(agent):
    agent.knows("The last change to billing broke tests", "数据库每天备份")
    prompts = ["undo the last change", "Explain billing", "把这些数据画成图"]
    assert [agent.is_asked(prompt) for prompt in prompts] == [[], [], []]


def test_a_method_that_many_classes_define_brings_no_note(agent):
    agent.knows("Settings are frozen once from_crawler has run")
    assert agent.opens("a.py", "class A:\n    def from_crawler(cls):\n") == []


@pytest.mark.parametrize(
    "prompt",
    [
        "Let staff edit the credit limit of a customer",
        "Explain invoices",  # too short for a task
        "Test the colour of the sidebar on tablets",  # an everyday word
        """Draft a polite reply to the customer in Lisbon who praised our packaging,
        asked about wholesale discounts, and mislaid her invoice and receipt""",
    ],
)
def test_a_word_that_is_not_the_subject_of_a_task_brings_nothing(agent, prompt):
    agent.knows("Invoices are immutable, so issue credit notes", "Tests need Docker")
    assert agent.is_asked(prompt) == []


def test_a_chinese_task_brings_its_note(agent):
    agent.knows(note := "发票开出后不能修改，只能红冲")
    assert agent.is_asked("让前台可以修改发票金额") == [note]


def test_a_rule_comes_before_newer_notes_and_the_rest_are_counted(agent):
    rule = "Never open a second pool in pool.py"
    agent.knows(rule, *(f"Tidied part {number} of pool.py" for number in range(5)))
    assert agent.opens("src/db/pool.py")[0] == rule
    again = agent.payload.replace('"s1"', '"s2"')
    assert "3 more may bear on it" in agent.m("hook", "claude", stdin=again)


@pytest.mark.parametrize("path", [".github/ci.yml", "./.github/ci.yml"])
def test_a_path_may_begin_with_a_hidden_folder(agent, path):
    agent.knows(note := f"Only {path} publishes")
    assert agent.opens("github/ci.yml") == []
    assert agent.opens(".github/ci.yml") == [note]


def test_colours_in_an_error_are_no_part_of_its_words(agent):
    agent.knows(note := "EADDRINUSE means that a test server is left over")
    assert agent.fails("Error: listen \x1b[31mEADDRINUSE\x1b[39m") == [note]


def test_a_file_is_looked_up_again_until_a_long_log_has_been_read(agent):
    agent.m.fill(memo.MENTIONS_AT_ONCE, "Barrel {} was sealed", cwd=agent.root)
    agent.knows(DEAD_END)
    assert agent.opens("src/db/pool.py") + agent.opens("src/db/pool.py") == [DEAD_END]


def test_silent_tool_calls_do_not_crowd_the_status(agent):
    agent.knows(DEAD_END)
    assert agent.opens("src/cart.py") == [] and agent.opens("pool.py") == [DEAD_END]
    assert len(agent.m.json("status")["hooks"]) == 1


def test_a_common_name_means_the_file_beside_its_writer(agent):
    agent.opens("main.go", tool="Write")
    agent.knows(note := "main.go is generated")
    assert agent.opens("cmd/tool/main.go") == []
    assert agent.opens("main.go") == [note]


@pytest.mark.parametrize(
    ("folder", "written", "other"),
    [
        ("packages/web", "src/index.ts", "packages/api/src/index.ts"),
        (".", "app/[id]/page.tsx", "app/(auth)/page.tsx"),
    ],
)
def test_a_note_means_the_file_that_it_named_when_written(
    agent, folder, written, other
):
    agent.opens(f"{folder}/{written}", tool="Write")
    agent.m("note", note := f"{written} has no side effects", cwd=agent.root / folder)
    assert agent.opens(other) == []
    assert agent.opens(f"{folder}/{written}") == [note]


def test_a_relative_path_means_no_file_of_another_project(agent):
    agent.knows("src/cart.py is slow", note := "~/blog/src/tax.py is shared")
    assert agent.opens("../blog/src/cart.py") == []
    assert agent.opens("../blog/src/tax.py") == [note]


@pytest.mark.parametrize(
    ("path", "note"),
    [
        ("docs/設計書.md", "docs/設計書.mdは手で編集しないこと。"),
        ("src/注文.py", "请先阅读src/注文.py再修改"),
        ("docs/My Plan.md", 'Keep "docs/My Plan.md" short'),
    ],
)
def test_a_name_may_have_spaces_or_touch_prose(agent, path, note):
    agent.knows(note)
    assert agent.opens("docs/概要.md") == []
    assert agent.opens(path) == [note]


def test_a_tests_id_names_its_file(agent):
    agent.opens("tests/test_cart.py", tool="Write")
    agent.knows(note := "test_cart.py needs Redis")
    command = {"command": "pytest tests/test_cart.py::test_total"}
    assert agent.hook("PostToolUse", tool_name="Bash", tool_input=command) == [note]


def test_an_error_is_known_by_the_cause_that_is_printed_above_it(agent):
    agent.knows(note := "An undefined reference to `sqrt' is fixed by adding -lm")
    output = """/usr/bin/ld: /tmp/ccQ2.o: in function `main':
        m.c:(.text+0x1d): undefined reference to `sqrt'
        collect2: error: ld returned 1 exit status"""
    assert agent.fails(output) == [note]


@pytest.mark.parametrize(
    "error",
    [
        "AttributeError: '{}' object has no attribute '{}'",
        "ModuleNotFoundError: No module named '{1}'",
        "TypeError: Cannot read properties of undefined (reading '{1}')",
    ],
)
def test_an_error_of_the_same_kind_about_another_name_brings_nothing(agent, error):
    known = error.format("Basket", "total")
    agent.knows(note := f"{known} means that the basket has expired")
    assert agent.fails(error.format("list", "walrus")) == []
    assert agent.fails(known) == [note]
