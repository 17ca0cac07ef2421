"""Writing and reading the files that a test looks at."""


def file_of(m, kind):
    (path,) = m.memory.glob(f"global/{kind}-*")
    return path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    return path
