#!/bin/sh
# Install Debian's zsh and fish, in which the tests try `memo completion`.
set -eu
if ! command -v zsh >/dev/null || ! command -v fish >/dev/null; then
    apt-get update --quiet
    DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends zsh fish
fi
