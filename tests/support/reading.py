"""What a memory holds, read through its commands."""

import json


def ids(m, **options):
    """The id of each note, by its text. None may be there twice."""
    hits = m.json("recall", ".", **options)["hits"]
    found = {hit["text"]: hit["id"] for hit in hits}
    assert len(found) == len(hits)
    return found


def due(m):
    return [item["id"].partition("@")[0] for item in m.json("nap", "--every")["due"]]


def turns(m):
    return [
        row["text"]
        for row in map(json.loads, m("export").splitlines())
        if row["kind"] == "turn"
    ]


def rows(m):
    return [json.loads(line) for line in m("export").splitlines()]


def everything(m):
    rows = map(json.loads, m("export").splitlines())
    return sorted(row["text"] for row in rows if row["text"])


def hit_texts(reply):
    return [hit["text"] for hit in reply["hits"]]
