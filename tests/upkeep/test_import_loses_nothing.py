"""No word of a source is missing from the export unless the reply names it."""

import csv
import io
import itertools
import json
import random
import re

import pytest

WORD = r"[wW]\d+x"
FILES = 40  # for each seed
BLOCKS = """\
# @
## @
### @ @
**@**
@¶===
@ @.
@¶@ `@`.
@ @:
@. These @
- @ @
- @:¶  - @
1. @
  @
> @
- [2026-04-28 @](@.md) @
2026-04-28 @
2026-04-28 @:
## 2026-04-28
| @ | @ |¶|---|---|¶| @ | @ |
| Note | @ |¶|---|---|¶| @ | @ | @ |
```@¶@¶```
~~~¶@
<!-- @ --> @
<!-- @¶@ -->
<!-- @
@, @
---""".replace("¶", "\0").split("\n")


def markdown(chance):
    front = chance.choice(["", "", "---\ntags: @, @\ndescription: @\nglobs: @\n---\n"])
    blocks = chance.choices(BLOCKS, k=chance.randint(1, 8))
    body = "".join(block + chance.choice(["\n", "\n\n"]) for block in blocks)
    return front + body.replace("\0", "\n")


def records(chance):
    names = ["text", *chance.sample(["date", "note", "owner", "tags"], 2)]
    chance.shuffle(names)
    cells = ["@", "@, @", '@ "@"', "@\n@", "@; @"]
    return [
        {n: "2026-06-01" if n == "date" else chance.choice(cells) for n in names}
        for _ in range(chance.randint(1, 4))
    ]


def table(chance):
    rows, out = records(chance), io.StringIO()
    writer = csv.DictWriter(out, list(rows[0]), delimiter=chance.choice(",;\t"))
    writer.writeheader()
    writer.writerows(rows)
    return chance.choice(["", "@ @\n"]) + out.getvalue()


def objects(chance):
    extras = [{}, {"more": ["@", {"@": "@"}]}, {"@": "@"}]
    rows = [row | chance.choice(extras) for row in records(chance)]
    lines = "\n".join(map(json.dumps, rows))
    return chance.choice([lines, json.dumps(rows), json.dumps(rows, indent=1)])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "ending, make",
    [("md", markdown), ("txt", markdown), ("csv", table), ("json", objects)],
)
def test_every_word_is_kept_or_named(m, ending, make, seed):
    chance, numbers = random.Random(seed), itertools.count()
    sources = {}
    for n in range(FILES):
        text = re.sub("@", lambda _: f"w{next(numbers)}x", make(chance))
        sources[f"{n}.{ending}"] = text
        (m.home / f"{n}.{ending}").write_bytes(text.encode())
    found = set(re.findall(WORD, m("import", *sources) + m("export")))
    lost = {t: set(re.findall(WORD, t)) - found for t in sources.values()}
    assert not [(text, words) for text, words in lost.items() if words]


@pytest.mark.parametrize(
    "name, text",
    [
        ("a.txt", "2026-04-28 w1x:\nw2x:\n- w3x\n"),
        ("a.txt", "w1x:\nw2x\n===\n"),
        ("a.md", "w1x:\n- 2026-04-28\n"),
        ("a.csv", "w1x,w2x\n"),
        ("a.csv", "text,pinned\nw1x,w2x\n"),
        ("a.json", '{"entityType":"a","name":"b","observations":[{"text":"w1x"}]}'),
    ],
)
def test_shapes_that_chance_seldom_makes(m, name, text):
    (m.home / name).write_text(text)
    found = re.findall(WORD, m("import", name) + m("export"))
    assert set(re.findall(WORD, text)) <= set(found)
