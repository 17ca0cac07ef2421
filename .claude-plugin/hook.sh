#!/bin/sh
# The plugin's one hook. With `start`, it first installs memo or brings it up to date.
[ "${MEMO_DISABLED:-0}" = 0 ] || exit 0
source=$(dirname "$0")/../memo.py
memo=$HOME/.memo/memo

version_of() {
    sed -n '/^__version__ = /{p;q;}' "$1" 2>/dev/null
}

is_up_to_date() {
    newest=$({ version_of "$source"; version_of "$memo.py"; } | sort -V | tail -n 1)
    [ -x "$memo" ] && [ "$newest" = "$(version_of "$memo.py")" ]
}

if [ "${1-}" = start ] && ! is_up_to_date; then
    for python in python3 python py; do
        # A mistyped MEMORY_DIR must not become a second memory.
        MEMORY_DIR='' "$python" -I "$source" init </dev/null >/dev/null 2>&1 && break
    done
    if [ ! -x "$memo" ]; then
        echo '{"systemMessage": "memo needs Python 3.9 or newer, and could not be installed."}'
    fi
fi

# After `memo setup`, Claude Code has the prompt and the hooks already.
if ! grep -qs '^host\.claude\.wired' "$HOME/.memo/settings"; then
    "$memo" hook claude --prompt 2>/dev/null
fi
exit 0
