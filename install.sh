#!/bin/sh
# Install or update memo in ~/.memo. Memories and settings are never touched.
#   sh install.sh                             from the folder that holds this script
#   MEMO_SOURCE=FOLDER_OR_URL sh install.sh   from wherever memo.py is
# MEMO_PYTHON names the interpreter; the default is python3.
set -eu

fail() {
    echo "install.sh: $*" >&2
    exit 1
}

python=${MEMO_PYTHON:-python3}
"$python" -c 'import sys; sys.exit(sys.version_info < (3, 9))' 2>/dev/null ||
    fail "memo needs Python 3.9 or newer. Install it, or name it in MEMO_PYTHON."

source=${MEMO_SOURCE:-$(dirname "$0")}
source=${source%/memo.py}
source=${source%/}/memo.py
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
trap 'exit 1' HUP INT TERM

download='import sys, urllib.request as web; web.urlretrieve(*sys.argv[1:])'
case $source in
*://*) "$python" -I -c "$download" "$source" "$stage/memo.py" ;;
*) cat "$source" >"$stage/memo.py" ;;
esac 2>/dev/null ||
    fail "cannot read $source. Set MEMO_SOURCE to the folder or URL that holds it."

# A download that was cut short, or a sign-in page, prints no version.
"$python" -I "$stage/memo.py" --version 2>/dev/null | grep -q '^memo ' ||
    fail "$source is not a working memo. Nothing was changed."

"$python" -I "$stage/memo.py" init
