#!/bin/sh
# Install Debian's OpenSSH server and client, unless they are there already.
set -eu
if ! command -v ssh >/dev/null || [ ! -x /usr/sbin/sshd ]; then
    apt-get update --quiet
    DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends openssh-server openssh-client
fi
mkdir -p /run/sshd # sshd does not start without it
