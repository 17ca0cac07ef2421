"""The page of `memo export --format html`, in real Chromium through chromedriver."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import urllib.request

import pytest

TAB, ENTER, ESCAPE, DOWN = "\ue004", "\ue007", "\ue00c", "\ue015"
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run
    --disable-background-networking --disable-component-update --disable-sync
    --disable-dev-shm-usage""".split()
MARKUP = [
    "</script><script>window.ran = 1</script>",
    "<!--<script>",
    '<img src="picture.png" onerror="window.ran = 1">',
    '"><svg onload="window.ran = 1"><iframe src="frame.html">',
    "</style><style>@import 'sheet.css'</style>",
    '<a href="javascript:window.ran = 1">link</a>',
    "${window.ran = 1} `ticks` \\u003c &lt;b&gt; @DATA@",
    "__proto__",
]


class Browser:
    """One WebDriver session. Clicks and keys go through the browser's own handling."""

    def __init__(self, url, flags):
        self.url = url
        options = {"binary": shutil.which("chromium"), "args": flags}
        wanted = {
            "goog:chromeOptions": options,
            "goog:loggingPrefs": {"browser": "WARNING", "performance": "ALL"},
        }
        self.url += (
            "/" + self.call("", capabilities={"alwaysMatch": wanted})["sessionId"]
        )

    def call(self, path, method="POST", **body):
        request = urllib.request.Request(
            self.url + path, json.dumps(body).encode(), method=method
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            request, timeout=120
        ) as reply:
            return json.load(reply)["value"]

    def devtools(self, name, **params):
        return self.call("/goog/cdp/execute", cmd=name, params=params)

    def open(self, path, width=1000):
        self.devtools(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=800,
            deviceScaleFactor=1,
            mobile=False,
        )
        self.call("/se/log", type="performance")
        self.call("/url", url=path.as_uri())
        return self

    def value(self, expression, *args):
        """What an expression gives, once the page has handled the events before it."""
        settled = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
        script = f"return {settled}.then(() => {expression})"
        return self.call("/execute/sync", script=script, args=args)

    def texts(self, selector="main .row"):
        every = "[...document.querySelectorAll(arguments[0])]"
        visible = f"{every}.filter(e => e.checkVisibility())"
        return self.value(f"{visible}.map(e => e.textContent)", selector)

    def row(self, text):
        (found,) = [row for row in self.texts() if text in row]
        return found

    def click(self, selector, text=""):
        every = "[...document.querySelectorAll(arguments[0])]"
        first = f"{every}.find(e => e.textContent.includes(arguments[1]))"
        (element,) = self.value(first, selector, text).values()
        self.call(f"/element/{element}/click")

    def press(self, keys):
        strokes = [
            {"type": kind, "value": key}
            for key in keys
            for kind in ("keyDown", "keyUp")
        ]
        self.call(
            "/actions", actions=[{"type": "key", "id": "keyboard", "actions": strokes}]
        )

    def tab_to(self, selector, text=""):
        focused = "document.activeElement"
        there = f"{focused}.matches(arguments[0]) && {focused}.textContent"
        for _ in range(60):
            self.press(TAB)
            if (found := self.value(there, selector)) is not False and text in found:
                return
        pytest.fail(f"Tab does not reach {selector} {text}")

    def unfold(self):
        """Open everything that opens."""
        closed = "[...document.querySelectorAll('details:not([open])')]"
        while self.value(f"{closed}.map(d => d.open = true).length"):
            pass

    def requests(self):
        events = [
            json.loads(entry["message"])["message"]
            for entry in self.call("/se/log", type="performance")
        ]
        return [
            e["params"]["request"]["url"]
            for e in events
            if e["method"] == "Network.requestWillBeSent"
        ]


@contextlib.contextmanager
def chromium(home, *flags):
    env = {"HOME": str(home), "PATH": os.defpath}
    with subprocess.Popen(
        [shutil.which("chromedriver"), "--port=0"], env=env, stdout=subprocess.PIPE
    ) as driver:
        try:
            port = next(
                found[1]
                for line in driver.stdout
                if (found := re.search(rb"fully on port (\d+)", line))
            )
            flags = [
                *FLAGS,
                *flags,
                f"--user-data-dir={home}/profile",
                *["--no-sandbox"] * (os.geteuid() == 0),
            ]
            browser = Browser(f"http://127.0.0.1:{int(port)}/session", flags)
            try:
                yield browser
            finally:
                browser.call("", "DELETE")
        finally:
            driver.terminate()


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("browser")) as running:
        yield running


@pytest.fixture
def view(m, browser):
    """Exports the memory and opens the page. An error in the console fails the test."""

    def export_and_open(**options):
        m("export", "--format", "html", "memo.html")
        return browser.open(m.cwd / "memo.html", **options)

    yield export_and_open
    assert browser.call("/se/log", type="browser") == []


def load(m, *rows):
    m(
        "import",
        "-",
        stdin="".join(
            json.dumps({"time": "2026-06-01T09:00:00Z", **row}) + "\n" for row in rows
        ),
    )


@pytest.fixture
def story(m):
    """32 summarised notes, the first from a conversation, and a project with one."""
    load(
        m,
        {"text": "Chose Postgres.", "session": "s1"},
        *[
            {"text": f"Crate {n} shipped.", "time": "2026-06-03T09:00:00Z"}
            for n in range(1, 32)
        ],
        {"role": "user", "session": "s1", "text": "Which database?"},
        {"role": "assistant", "session": "s1", "text": "Postgres, for its queues."},
        {"project": "shop", "text": "The Café sells crates."},
    )
    m.pay_naps()
    m("config", "WAKE_LINES=2")


def test_the_tree_opens_down_to_a_note_and_its_conversation(story, view):
    page = view()
    assert "Crate 5" not in page.texts("main")[0]
    for summary in ("about 0-15", "about 0-7", "Chose Postgres."):
        page.click("summary", summary)
    assert page.row("Crate 5 ").startswith("#5 2026-06-03")
    assert "assistant" in page.row("for its queues")


def test_the_top_of_the_tree_is_the_wake(m, view):
    m.fill(300)
    m.pay_naps()
    m("note", "The office is shut.", "--pin")
    load(m, {"text": "Long past.", "expires": "2020-01-01T00:00:00Z"})
    m("config", "WAKE_LINES=20")
    shown = [row.split()[0] for row in view().texts()]
    assert shown == ["#" + line["id"] for line in m.json("wake")["lines"]]


def test_search_finds_notes_and_turns_whatever_the_case_and_accents(story, view):
    page = view()
    page.press("/POSTGRES")
    assert (
        page.row("Chose Postgres.")
        and page.row("for its queues")
        and len(page.texts()) == 2
    )
    page.press(ESCAPE + "crates cafe")
    assert page.texts() == [page.row("The Café")]
    page.press("teria")
    assert page.texts() == [] and page.texts("#count") == ["0 found"]
    page.press(ESCAPE)
    assert page.row("about 0-15")


def test_the_project_filter_narrows_the_tree_the_chart_and_the_search(story, view):
    page = view()
    assert page.texts("h2") == ["global", "shop"]
    page.click("option", "shop")
    assert page.texts("h2") == ["shop"] and len(page.texts("#activity button")) == 1
    page.click("#search")
    page.press("crate")
    assert page.texts() == [page.row("The Café")]


def test_the_chart_counts_each_day_and_lists_it(story, view):
    page = view()
    titles = page.value(
        "[...document.querySelectorAll('#activity button')].map(bar => bar.title)"
    )
    assert [(title[:10], title.split()[-1]) for title in titles] == [
        ("2026-06-01", "4"),
        ("2026-06-02", "0"),
        ("2026-06-03", "31"),
    ]
    page.click("#activity button:last-child")
    assert len(page.texts()) == 31 and all("Crate" in row for row in page.texts())


def test_pins_and_corrections_are_marked(m, story, view):
    m("pin", "20")
    m("note", "Crate 3 sank.", "--replaces", "3")
    page = view()
    assert "pinned" in page.texts()[0] and "Crate 20 " in page.texts()[0]
    assert "#3 replaced by #32" in page.row("about 0-31")
    page.press("/crate shipped")
    assert "replaced by #32" in page.row("Crate 3 shipped.")
    assert page.texts(".old") == ["Crate 3 shipped."]


def test_a_summary_says_how_many_corrections_it_leaves_out(m, story, view):
    for n in range(16):
        m(
            "note",
            f"Crate {n} sank in a storm off the coast of Portugal, "
            "with all that it held.",
            "--replaces",
            n,
        )
    page = view()
    assert f"+{16 - len(page.texts('.fix'))} corrected" in page.row("about 0-31")


def test_everything_works_by_keyboard(story, view):
    page = view()
    for summary in ("about 0-15", "about 0-7", "Chose Postgres."):
        page.tab_to("summary", summary)
        page.press(ENTER)
    assert page.row("Which database?")
    page.press("/")
    page.tab_to("select")
    page.press(DOWN + DOWN)
    assert page.texts("h2") == ["shop"]
    page.tab_to("#activity button")
    page.press(ENTER)
    assert "from 2026-06-01" in page.texts("#count")[0]


def test_a_phone_never_scrolls_sideways(m, story, view):
    load(
        m,
        {
            "project": "w" * 60,
            "text": "https://example.com/" + "path" * 100,
            "time": "2024-01-01T09:00:00Z",
        },
    )
    page = view(width=320)
    page.unfold()
    assert (
        page.value(
            "document.documentElement.scrollWidth"
            " - document.documentElement.clientWidth"
        )
        == 0
    )


def test_markup_stays_text_runs_nothing_and_fetches_nothing(m, view):
    load(m, *[{"text": text, "session": text} for text in MARKUP])
    load(
        m,
        *[
            {"text": text, "session": text, "speaker": text, "role": "user"}
            for text in MARKUP
        ],
    )
    m("nap", "0-7", MARKUP[2])
    m("config", "WAKE_LINES=2")
    page = view()
    page.unfold()
    assert all(any(row.endswith(text) for row in page.texts()) for text in MARKUP)
    for words in ("", "/<", ESCAPE + "script"):
        page.press(words)
        assert page.texts() and page.value("window.ran") is None
        assert (
            page.value(
                "document.querySelectorAll(arguments[0]).length",
                "main :is(a, img, svg, iframe, script, style)",
            )
            == 0
        )
    assert page.requests() == [(m.cwd / "memo.html").as_uri()]


def test_an_empty_memory_makes_a_working_page(view):
    page = view()
    page.press("/anything")
    assert page.texts("#count") == ["0 found"]


def test_20_000_notes_are_all_searched_but_few_are_drawn(m, view):
    m.fill(20_000, "Crate {} shipped.")
    page = view()
    assert (
        page.texts("#count") == ["20,000 notes and turns"] and len(page.texts()) <= 96
    )
    page.press("/crate")
    assert (
        page.texts("#count")[0].startswith("20,000 found") and len(page.texts()) == 200
    )
    page.press(" 12345")
    assert page.texts() == [page.row("Crate 12345 shipped.")]
