"""Project folders, the notes seen from them, and the commands that memo offers."""

SHOP = "https://example.com/acme/shop.git"

BLOG = "https://example.com/rival/blog.git"


def found(m, *words, **options):
    return {
        hit["id"]: hit["text"]
        for hit in m.json("recall", ".", *words, **options)["hits"]
    }


def texts(m, folder):
    return set(found(m, cwd=folder).values())


def plain(m, path):
    (m.home / path).mkdir(parents=True)
    return m.home / path


def offered(m, reply):
    """The commands that a reply prints."""
    lines = [line for line in reply.splitlines() if m.launcher in line]
    return [line[line.index(m.launcher) :] for line in lines]


def run_offered(m, reply, folder=None):
    done = m.shell(offered(m, reply)[0], cwd=folder)
    assert done.returncode == 0, done.stderr
