#!/bin/sh
# Install the agent clients and the MCP SDK under $MEMO_TEST_TOOLS. Needs Linux, npm and python3.
set -eu
tools=${MEMO_TEST_TOOLS:-/var/tmp/memo-test-tools}
case $(uname -m) in
aarch64) cpu=arm64 ;;
*) cpu=x64 ;;
esac

# Some clients fetch their binary in an install script. Naming the binary's own package avoids running any.
clients="node-linux-$cpu@24.11.1
@anthropic-ai/claude-code-linux-$cpu@2.1.358
@openai/codex@0.177.4
@google/gemini-cli@0.72.0
opencode-linux-$cpu@1.19.5
@earendil-works/pi-coding-agent@1.11.0
@github/copilot-linux-$cpu@1.0.102
@qwen-code/qwen-code@0.24.4
@cline/cli-linux-$cpu@3.0.76"
sdk=mcp==2.4.1

# A folder's "installed" file is written last, so an interrupted or outdated install is redone.
stale() {
    [ "$(cat "$1/installed" 2>/dev/null)" != "$2" ]
}

if stale "$tools/agents" "$clients"; then
    rm -rf "$tools/agents"
    mkdir -p "$tools/agents/bin"
    # shellcheck disable=SC2086
    npm install --prefix "$tools/agents" --ignore-scripts --no-audit --no-fund --loglevel=error $clients
    for program in "node-linux-$cpu/bin/node" "@anthropic-ai/claude-code-linux-$cpu/claude" \
        .bin/codex .bin/gemini "opencode-linux-$cpu/bin/opencode" .bin/pi \
        "@github/copilot-linux-$cpu/copilot" .bin/qwen "@cline/cli-linux-$cpu/bin/cline"; do
        ln -s "../node_modules/$program" "$tools/agents/bin/"
    done
    echo "$clients" >"$tools/agents/installed"
fi

if stale "$tools/mcp-sdk" "$sdk"; then
    "${PYTHON:-python3}" -m venv --clear "$tools/mcp-sdk"
    "$tools/mcp-sdk/bin/python" -m pip install --quiet "$sdk"
    echo "$sdk" >"$tools/mcp-sdk/installed"
fi
