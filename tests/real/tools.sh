# For the installers: put a tool under $MEMO_TEST_TOOLS, unless it is there with the same pins.
tools=${MEMO_TEST_TOOLS:-/var/tmp/memo-test-tools}
mkdir -p "$tools"

with_conda() {
    micromamba create --quiet --yes --always-copy --prefix "$folder" --channel conda-forge "$@"
}

# tool NAME INSTALLER PACKAGE...
tool() {
    folder=$tools/$1
    shift
    [ "$(cat "$folder/.pins" 2>/dev/null)" != "$*" ] || return 0
    echo "Installing $folder"
    rm -rf "$folder"
    "$@"
    echo "$*" >"$folder/.pins"
}
