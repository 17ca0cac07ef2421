#!/bin/sh
# Install the memory servers and vendor SDKs that the provider tests run, under $MEMO_TEST_TOOLS.
# Needs Linux, Python 3.11, npm and micromamba. A tool is installed again only when its pins change.
set -eu
umask 022 # PostgreSQL refuses to run as root, so another user must be able to read it.
. "$(dirname "$0")/tools.sh"

with_pip() {
    "${PYTHON:-python3}" -m venv "$folder"
    "$folder/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile "$@"
}

with_npm() {
    npm install --prefix "$folder" --ignore-scripts --no-audit --no-fund --loglevel=error "$@"
}

tool postgres with_conda postgresql=18.6 pgvector=0.8.1
tool claude-mem with_npm claude-mem@13.25.3 bun@1.5.0
tool mem0 with_pip mem0ai==2.2.1 zep-cloud==4.0.1
tool memos with_pip 'MemoryOS[tree-mem,mem-scheduler]==2.0.33' chonkie==1.7.0 \
    psycopg2-binary==2.9.13 langchain-text-splitters==1.2.0 jieba==0.42.1 rank-bm25==0.2.2 qdrant-client==1.21.0
tool openviking with_pip openviking==0.5.2
