"""The page of `memo export --format html`, in real Chromium."""

import pytest
from support.importing import load
from support.real.browser import BACKSPACE, DOWN, ENTER, ESCAPE, chromium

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


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("browser")) as running:
        yield running


@pytest.fixture
def view(m, browser):
    """Exports the memory and opens the page. An error in the console fails the test."""

    def export_and_open(address="", *words, **options):
        m("export", "--format", "html", "memo.html", *words)
        return browser.open(m.cwd / "memo.html", address, **options)

    yield export_and_open
    assert browser.call("/se/log", type="browser") == []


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


# The first screen and the wake


def test_the_first_screen_has_each_project_with_its_pins_and_todos(m, story, view):
    m("pin", "20")
    m("note", "Paint the door.", "--todo", env={"MEMO_PROJECT": "shop"})
    m("note", "Sweep up.", "--todo", env={"MEMO_PROJECT": "shop"})
    m("forget", "shop:2")
    page = view()
    assert page.texts("h2") == ["global", "shop"]
    assert "32 notes · 1 conversation" in page.texts("hgroup")[0]
    assert page.ids() == ["g20", "shop:1"]
    assert page.texts(".tag") == ["pinned", "to-do"]


def test_a_project_shows_what_its_agent_wakes_with(m, view):
    shop = m.repository("shop")
    m.fill(100)
    m.fill(200, "Crate {} shipped.", cwd=shop)
    m.pay_naps(cwd=shop)
    load(m, {"project": "depot", "text": "Linked."}, {"project": "far", "text": "No."})
    m("project", "link", "depot", cwd=shop)
    m("note", "The office is shut.", "--pin")
    m("note", "The lift is broken.", "--expires", "7d", cwd=shop)
    m("note", "Long. " * 70, cwd=shop)
    m("config", "WAKE_LINES=20")
    lines = m.json("wake", cwd=shop)["lines"]
    lines[2:] = sorted(lines[2:], key=lambda line: not line["id"][0].isdigit())
    page = view()
    page.click("h2 a", "shop")
    assert page.texts("h2") == ["What the agent wakes with in shop"]
    assert page.texts(".text > span") == [line["text"] for line in lines]
    assert [name.removeprefix("shop:") for name in page.ids()] == [
        line["id"] for line in lines
    ]
    assert page.texts("h3")[1:] == ["From shop", "From global", "From depot"]
    assert "until" in page.texts()[1] and "lift" in page.texts()[1]


def test_the_page_of_one_project_says_what_it_leaves_out(story, view):
    page = view("#project=shop", "--project", "shop")
    assert page.ids() == ["shop:0"]
    assert "2 lines from global" in page.texts(".withheld")[0]


def test_the_tree_opens_down_to_a_note_and_its_conversation(story, view):
    page = view("#project=global")
    assert "Crate 5" not in page.texts("main")[0]
    page.unfold()
    assert page.row("Crate 5 ").startswith("g53 Jun 2026")
    page.click(".meta a", "conversation")
    assert page.texts(".tag") == ["user", "assistant"]


@pytest.mark.parametrize("size", [5, 45, 100])
def test_every_note_is_in_the_tree_though_no_summary_is_written(m, view, size):
    m.fill(size)
    m("config", "WAKE_LINES=2")
    page = view("#project=global")
    page.unfold()
    assert [name for name in page.ids() if "-" not in name] == [
        f"g{n}" for n in range(size)
    ]


@pytest.mark.parametrize("ending", [ESCAPE, BACKSPACE * 5])
def test_the_tree_stays_open_through_a_search(story, view, ending):
    page = view("#project=global")
    page.click(".unfold")
    before = page.ids()
    page.press("/crate" + ending + ESCAPE)
    assert page.ids() == before and len(before) > 2


# How a note is shown


def test_a_replaced_note_links_to_what_replaced_it(m, story, view):
    m("note", "Crate 3 sank.", "--replaces", "3")
    page = view("#project=global")
    assert page.texts(".correction") == ["g3 is replaced by g32: Crate 3 sank."]
    page.press("/3 shipped")
    assert page.texts(".outdated .text") == ["Crate 3 shipped."]
    assert page.row("Crate 3 shipped.").endswith("Now: Crate 3 sank.")
    page.click(".tag a", "g32")
    assert page.texts(".opened .text") == ["Crate 3 sank."]


def test_a_summary_says_how_many_corrections_it_leaves_out(m, story, view):
    for n in range(10):
        m("note", f"Crate {n} sank.", "--replaces", n)
    assert view("#q=g0-15").texts(".correction")[8] == "2 more corrections"


def test_expired_and_forgotten_notes_look_it(m, view):
    load(m, {"text": "Past.", "expires": "2026-06-02T00:00:00Z"}, {"text": "Wrong."})
    m("note", "Live.", "--expires", "7d")
    m("forget", "1")
    page = view("#tab=notes")
    assert page.texts(".outdated .tag") == ["forgotten", "expired 2 Jun 2026"]
    assert "until" in page.row("Live.")


def test_a_date_is_the_writers(m, view):
    load(m, {"text": "Late.", "time": "2026-06-30T23:30:00-11:00"})
    assert view("#when=2026-06-30").texts("time") == ["30 Jun 2026"]


@pytest.mark.parametrize("filler", ["word ", "line\n"])
def test_a_long_note_folds_around_its_match(m, view, filler):
    text = filler * 2000 + "walrus " + filler * 2000 + "end"
    load(m, {"text": text})
    page = view("#q=walrus")
    assert page.is_in_view(".row") and page.texts("mark") == ["walrus"]
    page.click("button", "Show all")
    assert page.texts(".text > span") == [text]


# Commands to copy


@pytest.fixture
def run(m):
    """Copies a command of the first row, and runs it in another project."""
    (m.home / ".memo" / "memo").symlink_to(m.launcher)
    elsewhere = m.repository("elsewhere")
    m("note", "Not this one.", cwd=elsewhere)

    def copy_and_run(page, label, typed=""):
        page.click(".fix")
        if typed:
            page.click("textarea")
            page.value("document.activeElement.select()")
            page.press(typed)
        labels = page.texts(".command > :first-child")
        at = next(n for n, text in enumerate(labels) if text.startswith(label))
        page.devtools(
            "Browser.grantPermissions",
            permissions=["clipboardReadWrite", "clipboardSanitizedWrite"],
        )
        page.click(f".command:nth-of-type({at + 1}) button")
        line = page.value("navigator.clipboard.readText()")
        assert line.startswith("~/.memo/memo ")
        done = m.shell(line, cwd=elsewhere)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return copy_and_run


@pytest.mark.parametrize("name", ["g0", "shop:0"])
def test_a_notes_commands_work_in_another_folder(m, story, view, run, name):
    def line():
        return m.json("zoom", name)["lines"][0]

    for label, flag in ("Pin", "pinned"), ("Forget", "forgotten"):
        run(view(f"#q={name}"), label)
        assert line()[flag]
    run(view(f"#q={name}"), "Restore")
    run(view(f"#q={name}"), "Unpin")
    assert not line().keys() & {"pinned", "forgotten"}
    assert "Already noted" in run(view(f"#q={name}"), "Correct")
    run(view(f"#q={name}"), "Correct", "Something else")
    assert "replaced_by" in line()
    assert line()["text"] in run(view(f"#q={name}"), "Erase")
    assert m.json("zoom", "elsewhere:0")["lines"][0].keys().isdisjoint({"replaced_by"})


def test_a_note_moves_and_a_summary_is_dropped(m, story, view, run):
    assert "to #g32: The Café" in run(view("#q=shop:0"), "Move to")
    run(view("#q=g0-7"), "Drop summary")
    assert m.json("nap", "--every")["due"][0]["id"].startswith("0-7@")


def test_a_turn_or_its_conversation_is_erased_after_a_preview(m, story, view, run):
    assert "Which database?" not in run(view("#q=queues"), "Erase")
    assert "Which database?" in run(view("#q=queues"), "Erase conversation")
    assert "queues" in m("export")


# Search


@pytest.mark.parametrize(
    "question, best, marks",
    [
        ("what port do tests need", "Testing needs port 5433.", "Testing needs port"),
        ("sunrise?", "We left at sunrise.", "sunrise"),
        ("sunr", "We left at sunrise.", "sunrise"),
        ("leaving", "We left at sunrise.", "left"),
        ("CAFE", "The Café tries shipping.", "Café"),
        ("try ship", "The Café tries shipping.", "tries shipping"),
        ("port", "Testing needs port 5433.", "port"),
        ("crate walrus", "A walrus came by.", "walrus"),
        ("policy", "Set retryPolicy on GitHub.", "retryPolicy"),
        ("github", "Set retryPolicy on GitHub.", "GitHub"),
        ("東京", "明日は東京へ", "東 京"),
        ("notes", "Noting it.", "Noting"),
        ("сборк", "Сборка упала.", "Сборка"),
    ],
)
def test_the_best_match_is_first_and_marked(m, view, question, best, marks):
    texts = ["Testing needs port 5433.", "We left at sunrise.", "A walrus came by."]
    texts += ["The Café tries shipping.", "Set retryPolicy on GitHub.", "明日は東京へ"]
    texts += ["Noting it.", "It is not."]
    texts += ["Сборка упала.", "Portugal.", "What do we do?", "Crate 1.", "Crate 2."]
    load(m, *[{"text": text} for text in texts])
    page = view()
    page.press("/" + question)
    assert page.texts(".text")[0] == best and "What do" not in page.texts("main")[0]
    assert page.texts(".row:first-child mark") == marks.split()


def test_search_finds_ids_and_summaries(m, story, view):
    m("nap", "8-15", "A week of storms.")
    turn = m.json("search", "queues")["hits"][0]["id"]
    key = m.json("zoom", "7")["lines"][0]["key"]
    wanted = {"storm": "g8-15", "8-15": "g8-15", "#g7": "g7", f"g9@{key}": "g7"}
    wanted |= {"shop:0": "shop:0", turn: "g" + turn}
    page = view()
    page.press("/")
    for question, name in wanted.items():
        page.press(ESCAPE + question)
        assert page.ids()[0] == name


@pytest.mark.parametrize("at", [149, 150, 220])
def test_a_hit_opens_between_its_neighbours(m, view, at):
    texts = [f"Turn {n}. " + "More words. " * 200 for n in range(355)]
    texts[at] += "A walrus."
    load(m, *[{"role": "user", "session": "s", "text": text} for text in texts])
    page = view("#q=walrus")
    page.click(".meta a", "in 355 turns")
    assert page.is_in_view(".opened mark") and page.is_in_view("#search")
    assert page.row(f"Turn {at - 1}.") and page.row(f"Turn {at + 1}.")
    page.press(ESCAPE)
    assert page.texts(".status") == ["1 match, best first. "]


# The chart, lists and the address


def bars(page):
    every = "[...document.querySelectorAll('.chart [href]')]"
    return page.value(f"{every}.map(bar => bar.title)")


def test_the_chart_drills_down_and_combines_with_search_and_project(m, story, view):
    load(m, {"project": "shop", "text": "First crate.", "time": "2024-02-29T09:00:00Z"})
    page = view(width=320)
    assert bars(page) == ["2024: 1", "2026: 35"]
    page.click(".chart a", "2026")
    page.click(".chart a", "Jun")
    assert bars(page) == ["1 Jun 2026: 4", "3 Jun 2026: 31"]
    assert page.value("document.querySelector('.chart a').offsetWidth") >= 24
    page.press("/crate")
    page.click("option", "shop")
    assert bars(page) == ["1 Jun 2026: 1"] and page.ids() == ["shop:0"]
    page.click(".trail a", "All time")
    assert bars(page) == ["2024: 1", "2026: 1"]


@pytest.mark.parametrize("start", ["#when=2026-06-01", "#tab=conversations"])
def test_all_of_a_long_list_is_reached_in_the_order_spoken(m, view, start):
    texts = [f"Turn {n}." for n in range(355)]
    load(m, *[{"role": "user", "session": "s", "text": text} for text in texts])
    page = view(start)
    if "conversations" in start:
        page.click(".id a")
    seen = page.texts(".text")
    while "Next" in page.texts(".pager [href]"):
        page.click(".pager a", "Next")
        seen += page.texts(".text")
    assert seen == texts
    page.click(".pager input")
    page.press(BACKSPACE + "2" + ENTER)
    assert page.texts(".text")[0] == "Turn 50."


def test_reload_back_and_forward_keep_the_place(story, view):
    def place():
        controls = "[...document.querySelectorAll('header > [id]')].map(e => e.value)"
        return page.value(controls), page.texts("main")

    page = view()
    places = [place()]
    page.click("option", "global")
    page.click(".unfold")
    places.append(place())
    page.press("/crate")
    places.append(place())
    for selector in (".chart [href]", ".id a"):
        page.click(selector)
        places.append(place())
    for step, expected in ("/back", places[-2::-1]), ("/forward", places[1:]):
        for each in expected:
            page.call(step)
            assert place() == each
            page.call("/refresh")
            assert place() == each


def test_the_scroll_position_returns(m, view):
    m.fill(60)
    page = view("#project=global")
    page.value("scrollTo(0, 1500)")
    page.press("/note" + ESCAPE)
    assert page.value("scrollY") == 1500
    page.click(".id a", "g30")
    page.call("/back")
    assert page.is_in_view(".id a[href$=g30]")
    page.call("/refresh")
    assert page.is_in_view(".id a[href$=g30]")


@pytest.mark.parametrize(
    "address", ["#project=gone&when=soon&tab=x", "#tab=notes&page=99", "#q=%&page=-1"]
)
def test_an_address_that_means_nothing_still_draws(story, view, address):
    assert view(address).texts(".tabs")


# The page as a whole


def test_everything_works_by_keyboard(story, view):
    page = view()
    steps = [("h2 a", "global"), (".unfold", ""), (".fix", "")]
    for selector, text in steps:
        page.tab_to(selector, text)
        page.press(ENTER)
    assert page.texts(".command") and page.texts(".parts .row")
    page.press("/")
    page.tab_to("select")
    page.press(DOWN)
    page.tab_to(".chart a")
    page.press(ENTER)
    assert page.texts(".status") == ["1 note or turn, oldest first."]


@pytest.mark.parametrize("address", ["", "#project=global", "#when=2024-01"])
def test_a_phone_never_scrolls_sideways(m, story, view, address):
    text = "https://example.com/" + "path" * 100
    load(m, {"project": "w" * 60, "text": text, "time": "2024-01-01T09:00:00Z"})
    page = view(address, width=320)
    page.unfold()
    edges = (
        "[...document.querySelectorAll('body *')].map(e => e.getBoundingClientRect())"
    )
    assert page.value(f"{edges}.every(box => box.right <= innerWidth)")


def test_markup_stays_text_runs_nothing_and_fetches_nothing(m, view):
    load(m, *[{"text": text, "session": text} for text in MARKUP])
    turn = {"role": "user"}
    load(m, *[{**turn, "text": t, "session": t, "speaker": t} for t in MARKUP])
    m("nap", "0-7", MARKUP[2])
    page = view("#when=2026")
    assert sorted(page.texts(".text")) == sorted(MARKUP * 2)
    foreign = "main :is(img, svg, iframe, script, style, a[href]:not([href^='#']))"
    for words in ("", "/<img src", ESCAPE + "script"):
        page.press(words)
        page.unfold()
        assert page.texts() and page.value("window.ran") is None
        assert page.value("document.querySelector(arguments[0])", foreign) is None
    assert page.requests() == [(m.cwd / "memo.html").as_uri()]


def test_an_empty_memory_makes_a_working_page(view):
    page = view()
    assert page.texts(".status") == ["The memory is empty so far."]
    page.press("/anything")
    assert page.texts(".status") == ["Nothing matches. "]


def test_20_000_notes_are_all_searched_but_few_are_drawn(m, view):
    m.fill(20_000, "Crate {} shipped.")
    page = view("#q=crate")
    assert page.texts(".status")[0].startswith("20,000 ") and len(page.texts()) == 50
    page.click("#search")
    page.press(" 12345")
    assert page.texts(".text")[0] == "Crate 12345 shipped."


def test_a_correction_keeps_the_todo_and_the_expiry_and_any_text(m, view, run):
    m("note", "Renew it", "--todo", "--expires", "3d")
    typed = '-- it\'s "$HOME" a/b `x`'
    run(view("#q=g0"), "Correct", typed)
    old, new = m.json("zoom", "g0")["lines"]
    assert new["text"] == typed and new["todo"]
    assert new["expires"][:10] >= old["expires"][:10]


@pytest.mark.parametrize("way", ["escape", "link", "back", "reload and escape"])
def test_going_back_returns_to_the_row_that_was_opened(m, view, way):
    m.fill(45)
    page = view("#q=note")
    name = page.ids()[30]
    page.click(f".row[data-id={name}] .id a")
    if way.startswith("reload"):
        page.call("/refresh")
    if way == "link":
        page.click("nav a", "‹ Back to the matches")
    elif way == "back":
        page.call("/back")
    else:
        page.press(ESCAPE)
    for _ in range(2):
        assert page.value("document.activeElement.dataset.id") == name
        assert page.is_in_view(f".row[data-id={name}]") and len(page.ids()) == 45
        page.call("/refresh")


def test_a_projects_own_notes_come_before_the_global_ones(m, story, view):
    assert view("#project=shop").texts("h3") == ["From shop", "From global"]


def test_search_goes_by_speakers_and_tags_and_a_short_word_is_whole(m, view):
    turn = {"role": "user", "session": "s", "speaker": "Melanie", "text": "So good!"}
    load(m, turn, {"text": "We use Go."}, {"text": "Płatności", "todo": True})
    m("note", "Be kind.", "--pin")
    found = {"melanie": "So good!", "go": "We use Go.", "pinned": "Be kind."}
    found |= {"todo": "Płatności", "platnosci": "Płatności"}
    for question, text in found.items():
        assert view(f"#q={question}").texts(".text") == [text]


def test_escape_closes_a_fix_panel_and_keeps_the_search(story, view):
    page = view("#q=crate")
    page.click(".fix")
    page.press(ESCAPE)
    assert page.texts(".commands") == [] and page.value("location.hash") == "#q=crate"


def test_a_phones_search_box_is_as_wide_as_the_page(story, view):
    page = view(width=360)
    assert page.value("document.getElementById('search').offsetWidth") > 300
