#!/bin/sh
# Install pipx and uv under $MEMO_TEST_TOOLS, and a wheelhouse from which memo can be built offline.
set -eu
tools=${MEMO_TEST_TOOLS:-/var/tmp/memo-test-tools}/packaging
installers="pipx uv"
wheels="hatchling pip"

# The "installed" file is written last, so an interrupted or outdated install is redone.
[ "$(cat "$tools/installed" 2>/dev/null)" != "$installers $wheels" ] || exit 0
"${PYTHON:-python3}" -m venv --clear "$tools"
# shellcheck disable=SC2086
"$tools/bin/python" -m pip install --quiet $installers
# shellcheck disable=SC2086
"$tools/bin/python" -m pip download --quiet --only-binary :all: --dest "$tools/wheelhouse" $wheels
echo "$installers $wheels" >"$tools/installed"
