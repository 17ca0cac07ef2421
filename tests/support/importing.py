"""Bringing rows into a memory."""

import json


def load(m, *rows):
    m(
        "import",
        "-",
        stdin="".join(
            json.dumps({"time": "2026-06-01T09:00:00Z", **row}) + "\n" for row in rows
        ),
    )
