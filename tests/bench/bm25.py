"""The baseline for search: SQLite's FTS5 with Porter and BM25, less the stop words.

As a command, `bm25.py DATABASE QUESTION` prints the rowids of the ten best texts.
"""

import sqlite3
import sys

STOP_WORDS = frozenset(
    """a about after all also am an and any are as at be been before being both but by
    can could d did do does doing for from had has have he her here hers him his how i
    if in into is it its just ll m me more most my no not of on or other our out over re
    s she should so some such t than that the their them then there these they this
    those to too up us ve very was we were what when where which while who whom whose
    why will with would you your""".split()
)


def build(path, texts):
    """An index in which each text's rowid is its position."""
    db = sqlite3.connect(path)
    db.execute(
        "CREATE VIRTUAL TABLE texts"
        " USING fts5(text, content='', tokenize='porter unicode61')"
    )
    db.executemany("INSERT INTO texts(rowid, text) VALUES (?, ?)", enumerate(texts))
    db.commit()
    return db


def search(db, question):
    words = dict.fromkeys(
        "".join(char if char.isalnum() else " " for char in question.lower()).split()
    )
    query = " OR ".join(
        f'"{word}"'
        for word in [word for word in words if word not in STOP_WORDS] or words
    )
    return [
        at
        for (at,) in db.execute(
            "SELECT rowid FROM texts(?) ORDER BY bm25(texts) LIMIT 10", (query,)
        )
    ]


if __name__ == "__main__":
    print(*search(sqlite3.connect(sys.argv[1]), sys.argv[2]))
