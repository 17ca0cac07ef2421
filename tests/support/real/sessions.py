"""The notes and phrases that a real agent's session is checked against."""

AWKWARD = "it's $212, run `x`"

WAKE_HEAD = "This is your memory, as"

ANSWER = "The Zanzibar billing gateway listens on port 48213."


def import_notes(user, count, more=""):
    # Several bytes to a character, because hosts differ in which of the two they count.
    text = (
        "2026-06-01 Crate {} left the café in Łódź for 東京 by rail, "
        f"sealed, weighed and signed for twice.{more}\n"
    )
    user.memo("import", "-", stdin="".join(map(text.format, range(count))))


def texts(rows):
    return [row["text"] for row in rows]
