#!/bin/sh
# Install Debian's Wine, and under $MEMO_TEST_TOOLS Windows CPython, MSYS bash and the Linux build of PowerShell.
# Needs Linux on x86-64 and micromamba. A tool is installed again only when its pins change.
set -eu
. "$(dirname "$0")/tools.sh"

if ! command -v wine >/dev/null; then
    apt-get update --quiet
    DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends wine wine64
fi

tool powershell with_conda --platform linux-64 powershell=7.6.6
tool windows with_conda --platform win-64 python=3.12 m2-bash=5.2.037.2
rm -f "$tools/windows/DLLs/_wmi.pyd" # it aborts under Wine 8
