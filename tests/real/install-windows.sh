#!/bin/sh
# Install Debian's Wine, and under $MEMO_TEST_TOOLS Windows CPython, MSYS bash and the Linux build of PowerShell.
# Needs Linux on x86-64 and micromamba. A tool is installed again only when its pins change.
set -eu
tools=${MEMO_TEST_TOOLS:-/var/tmp/memo-test-tools}

if ! command -v wine >/dev/null; then
    apt-get update --quiet
    DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends wine wine64
fi

# tool NAME PLATFORM PACKAGE...
tool() {
    folder=$tools/$1
    shift
    [ "$(cat "$folder/.pins" 2>/dev/null)" != "$*" ] || return 0
    echo "Installing $folder"
    rm -rf "$folder"
    micromamba create --quiet --yes --always-copy --prefix "$folder" --channel conda-forge --platform "$@"
    echo "$*" >"$folder/.pins"
}

mkdir -p "$tools"
tool powershell linux-64 powershell=7.6.6
tool windows win-64 python=3.12 m2-bash=5.2.037.2
rm -f "$tools/windows/DLLs/_wmi.pyd" # it aborts under Wine 8
