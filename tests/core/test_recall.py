"""However `recall` narrows its reading, it finds exactly what a plain scan finds."""

import json
import random
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import Machine

import memo

# Letters whose case folds oddly, and characters that mean something to a pattern, to
# FTS5 or to the log.
ODD = r"""Straße STRASSE ẞig İstanbul ıslak ISLAK ΟΔΟΣ οδός σοφία ſpeed Kelvin
    kelvin µs μs ﬁle file Ǆep ǆep café CAFÉ Привет ПРИВЕТ 数据库 東京 🙂ok a.b a*b (x)
    [y] "quoted" it's c:\new back\\slash 50% a|b NEAR AND #12 g12 shop:1 long=
    2026-06-01 retryPolicy retry_policy""".split()


def make_notes(rng, count):
    words = [
        "".join(rng.choices("abcdefgiklmnoprst", k=rng.randint(3, 8)))
        for _ in range(count)
    ]
    for number in range(count):
        length = 120 if number % 97 == 0 else rng.randint(1, 4)
        chosen = [
            rng.choice(ODD if rng.random() < 100 / (count + 200) else words)
            for _ in range(length)
        ]
        text = "".join(word + rng.choice(" " * 30 + "\n\t") for word in chosen).strip()
        year, month, day = rng.randint(10, 26), rng.randint(1, 12), rng.randint(1, 28)
        yield {"time": f"20{year}-{month:02}-{day:02}", "text": text}


def fill(m, seed, count, **options):
    m(
        "import",
        "-",
        stdin="\n".join(map(json.dumps, make_notes(random.Random(seed), count))),
        **options,
    )


def lines_of(m, prefix=""):
    """Each note's id, with the line that a pattern is matched against."""
    rows = [row for row in map(json.loads, m("export").splitlines()) if row.get("text")]
    ids = [prefix + row["id"].rpartition(":")[2] for row in rows]
    return {
        name: f"#{name} {row['time'][:10]} {row['text']}"
        for name, row in zip(ids, rows)
    }


def make_pattern(rng, lines, shortest):
    """A pattern grown from part of a real line, so many match or only just fail."""
    line = rng.choice(lines)
    start = rng.choice([0, rng.randrange(len(line)), rng.randrange(len(line))])
    start = max(0, min(start, len(line) - shortest))
    stretch = line[start : start + rng.randint(shortest, 14)]
    parts = [
        re.escape(char)
        for char in rng.choice([str, str.upper, str.lower, str.casefold])(stretch)
    ]
    for _ in range(rng.randint(0, 2)):
        at = rng.randrange(len(parts))
        end = at + rng.randint(1, 3)
        shape = rng.choice(
            r"""(@)? (@)* (@)+ (@){2} (@){0,2} (@)+? (@|zq) (zq|@|) (@|z.q) (?=@)@
            (?!@). (?-i:@) (?a:@) \b@ @\b @$ . .* \w+ \s? [a-m] [^e] [sk] [ßİσ]
            @(?<=.)""".split()
        )
        parts[at:end] = [shape.replace("@", "".join(parts[at:end]))]
    pattern = rng.choice(["", "", "", "^", "(?s)", "(?m)^"]) * (start == 0) + "".join(
        parts
    )
    other = re.escape(rng.choice(ODD))
    return rng.choice([pattern] * 6 + [f"{pattern}|{other}", f"{pattern}.*{other}"])


def compare(memory, lines, patterns, **options):
    """Check each pattern against a scan, and return how many matched something."""
    matched = 0
    for pattern in patterns:
        search = re.compile(pattern, re.IGNORECASE).search
        expected = [name for name, line in lines.items() if search(line)]
        hits = memo.recall(memory, pattern, **options)["hits"]
        assert [hit["id"] for hit in hits] == expected[-options.get("limit", 0) :], (
            pattern
        )
        matched += bool(expected)
    return matched


def patterns(seed, lines, count, shortest):
    rng, lines = random.Random(seed), list(lines.values())
    return [make_pattern(rng, lines, shortest) for _ in range(count)]


def odd_words():
    return [
        re.escape(case(word)) for word in ODD for case in (str, str.upper, str.casefold)
    ]


def test_a_small_log_agrees_with_a_scan(m):
    fill(m, 1, 100)
    m("erase", 5, "--yes")
    lines = lines_of(m)
    assert (
        compare(m.api(), lines, odd_words() + patterns(1, lines, 2500, shortest=1))
        > 1000
    )


@pytest.fixture(scope="module")
def big(tmp_path_factory, launcher):
    """A machine whose project `shop` is too big to scan."""
    m = Machine(tmp_path_factory.mktemp("big"), launcher)
    shop = m.repository("shop")
    fill(m, 2, memo.SCAN_LIMIT + 100, cwd=shop)
    m("index", "--all")
    fill(m, 3, 20, cwd=shop)  # a tail that the index has yet to see
    assert list(m.state.rglob("*.trigrams"))
    return m


@pytest.mark.parametrize("folder, prefix", [("shop", ""), ("work", "shop:")])
def test_an_indexed_log_agrees_with_a_scan(big, folder, prefix):
    lines = lines_of(big, prefix)
    ids = [
        "#81",
        f"#{prefix}81",
        f"^#{prefix}8200 ",
        "hop:12",
        "op:7",
        "p:123 ",
        "shop",
        "#sh",
        "123 20",
    ]
    chosen = ids + odd_words() + patterns(prefix, lines, 400, shortest=7)
    assert (
        compare(big.api(big.home / folder), lines, chosen, all_=bool(prefix), limit=50)
        > 250
    )


def test_the_index_follows_renumbering_and_erasure(machine):
    desk, laptop = machine("desk"), machine("laptop")
    fill(desk, 4, memo.SCAN_LIMIT + 10)
    shutil.copytree(desk.memory, laptop.memory, dirs_exist_ok=True)
    fill(desk, 5, 300)
    fill(laptop, 6, 400)
    desk("index")
    for path in laptop.memory.glob("global/*"):
        if not (desk.memory / "global" / path.name).exists():
            shutil.copy(path, desk.memory / "global")
    for change in ["status"], ["index"], ["erase", memo.SCAN_LIMIT + 500, "--yes"]:
        before = dict(list(lines_of(desk).items())[-700:])
        desk(*change)
        erased = [re.escape(before[str(memo.SCAN_LIMIT + 500)][:40])]
        assert (
            compare(
                desk.api(),
                lines_of(desk),
                erased + patterns(7, before, 20, shortest=9),
                limit=50,
            )
            > 5
        )


def test_the_global_log_is_matched_with_its_prefix(m):
    shop = m.repository("shop")
    m("note", "everywhere")
    m("note", "here", cwd=shop)
    assert [
        hit["text"] for hit in m.json("recall", r"^#g0 \d{4}-", cwd=shop)["hits"]
    ] == ["everywhere"]
    assert [hit["text"] for hit in m.json("recall", "^#0 ", cwd=shop)["hits"]] == [
        "here"
    ]


def test_a_long_note_is_matched_and_shown_whole(m):
    text = "filler " * 5000 + "walrus\nand a second line"
    m("note", "-", stdin=text)
    assert [hit["text"] for hit in m.json("recall", r"WALRUS\sand")["hits"]] == [text]


@pytest.mark.parametrize(
    "pattern",
    ["(", "a{9999999999}", "(" * 1000 + ")" * 1000, ""],
    ids=lambda text: text[:5],
)
def test_a_bad_pattern_is_an_error(m, pattern):
    m.fails("recall", pattern)


def test_a_pattern_that_would_take_forever_is_given_up(m):
    m("note", "a" * 80 + "!")
    assert "time limit" in m.fails("recall", "(a+)+$", timeout=60)


@pytest.mark.parametrize("pattern", ["C++", "c++|rust", r"C\+\+"])
def test_two_plus_signs_after_a_letter_are_text(m, pattern):
    m("note", "The core is in C++")
    m("note", "The cache is cold")
    assert [hit["id"] for hit in m.json("recall", pattern)["hits"]] == ["0"]


def test_a_limit_keeps_the_newest_matches_of_all_the_logs_together(m):
    shop = m.repository("shop")
    for month, options in (1, {"cwd": shop}), (2, {}), (3, {"cwd": shop}), (4, {}):
        m.fill(1, f"month {month}", day=f"2026-0{month}-01", **options)
    hits = m.json("recall", "month", "--limit", 2, cwd=shop)["hits"]
    assert [hit["text"] for hit in hits] == ["month 3", "month 4"]


def test_recall_works_outside_the_main_thread(m):
    m.fill(3)
    with ThreadPoolExecutor() as pool:
        hits = pool.submit(memo.recall, m.api(), "note [12]").result()["hits"]
    assert [hit["text"] for hit in hits] == ["note 1", "note 2"]
