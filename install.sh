#!/bin/sh
# Install or update memo in ~/.memo. Memories and settings are never touched.
#   sh install.sh                             from the folder that holds this script
#   MEMO_SOURCE=FOLDER_OR_URL sh install.sh   from wherever memo.py and prompt.md are
# MEMO_PYTHON names the interpreter; the default is python3.
set -eu
umask 077

fail() {
    echo "install.sh: $*" >&2
    exit 1
}

quote() {
    printf "'%s'" "$(printf %s "$1" | sed "s/'/'\\\\''/g")"
}

fetch() {
    case $source in
    *://*) "$python" -I -c 'import sys, urllib.request as r; r.urlretrieve(*sys.argv[1:])' "$source/$1" "$stage/$1" ;;
    *) cat "$source/$1" >"$stage/$1" ;;
    esac 2>/dev/null || fail "cannot read $source/$1. Set MEMO_SOURCE to the folder or URL that holds it."
}

# Ask Python for its own path: a version manager's shim would add tens of milliseconds to every call.
python=$("${MEMO_PYTHON:-python3}" -c 'import sys; assert sys.version_info >= (3, 9); print(sys.executable)' 2>/dev/null) ||
    fail "memo needs Python 3.9 or newer. Install it, or name it in MEMO_PYTHON."
source=${MEMO_SOURCE:-$(dirname "$0")}
source=${source%/}
target=$HOME/.memo

mkdir -p "$target"
stage=$(mktemp -d "$target/.install.XXXXXX")
trap 'rm -rf "$stage"' EXIT
trap 'exit 1' HUP INT TERM

fetch memo.py
fetch prompt.md
"$python" -I "$stage/memo.py" prompt 2>/dev/null | grep -q wake ||
    fail "$source does not hold a working memo. Nothing was changed."

# Python caches the bytecode of what it imports, never of what it runs, so the launcher imports. The
# everyday commands need only the first part of memo.py, which loads in less than half the time.
sed '/^# == Dates ==/,$d' "$stage/memo.py" >"$stage/memo_core.py"
cat >"$stage/memo" <<EOF
#!/bin/sh
python=$(quote "$python")
here=$(quote "$target")
[ -x "\$python" ] || python=\$(command -v python3 || command -pv python3) || {
    echo "memo: Python is gone. Install Python 3.9 or newer." >&2
    exit 1
}
module=memo
case \${1:-} in wake | note | nap | zoom | forget | pin | unpin | restore | config)
    [ "\$here/memo.py" -nt "\$here/memo_core.py" ] || module=memo_core
esac
exec "\$python" -I -S -c "import gc, sys
gc.set_threshold(50000)
sys.path.insert(0, sys.argv.pop(1))
sys.argv[0] = sys.path[0] + '/memo'
import \$module
\$module.main()" "\$here" "\$@"
EOF
chmod 700 "$stage/memo"

# Each rename is atomic, so a running agent sees the old memo or the new one.
for file in prompt.md memo.py memo_core.py memo; do
    mv -f "$stage/$file" "$target/$file"
done
"$python" -I -m py_compile "$target/memo.py" "$target/memo_core.py"

"$target/memo" init
