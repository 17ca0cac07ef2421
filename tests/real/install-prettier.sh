#!/bin/sh
# Install Prettier under $MEMO_TEST_TOOLS, to check the JavaScript that memo.py holds.
set -eu
tools=${MEMO_TEST_TOOLS:-/var/tmp/memo-test-tools}/prettier
[ ! -x "$tools/node_modules/.bin/prettier" ] || exit 0
mkdir -p "$tools"
npm install --prefix "$tools" --ignore-scripts --no-audit --no-fund --loglevel=error prettier@3.10.3
