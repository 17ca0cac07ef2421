#!/bin/sh
# Install Debian's rsync and Syncthing, unless they are there already.
set -eu
if ! command -v rsync >/dev/null || ! command -v syncthing >/dev/null; then
    apt-get update --quiet
    DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends rsync syncthing
fi
