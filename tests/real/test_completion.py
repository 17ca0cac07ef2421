"""`memo completion`, loaded as its help says and asked by the real shells."""

import os
import pty
import subprocess

import pytest
from support.real.agents import User

import memo

# Each prints what it offers for $LINE, one to a line.
BASH = """
eval "$(memo completion bash)"
read -ra COMP_WORDS <<<"$LINE"
[[ $LINE == *' ' ]] && COMP_WORDS+=('')
COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
_memo
printf '%s\\n' "${COMPREPLY[@]}"
"""
FISH = "memo completion fish | source; complete -C $LINE | cut -f 1"
# zsh completes only at a terminal. Here the Tab key writes the offers down and exits.
ZSHRC = """
eval "$(memo completion zsh)"
compadd() {
    local -a found
    builtin compadd -O found "$@"
    print -l -- $found >>~/offers
    builtin compadd "$@"
}
try() { BUFFER=$LINE; CURSOR=$#BUFFER; zle complete-word; BUFFER=exit; zle accept-line }
zle -N zle-line-init try
unsetopt autolist
"""


def zsh_offers(user, line):
    (user.home / ".zshrc").write_text(ZSHRC)
    (user.home / "offers").write_text("")
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        ["zsh", "--no-globalrcs", "-i"],
        cwd=user.project,
        env={**user.env, "LINE": line, "TERM": "xterm"},
        start_new_session=True,
        **dict.fromkeys(["stdin", "stdout", "stderr"], theirs),
    ) as shell:
        try:
            shell.wait(timeout=30)
        finally:
            shell.kill()
            os.close(ours)
            os.close(theirs)
    return (user.home / "offers").read_text()


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("shells"))
    user.env["PATH"] += f":{user.launcher.parent}"
    (user.project / "notes.txt").touch()
    return user


@pytest.fixture(params=["bash", "zsh", "fish"])
def shell(request):
    return request.param


def offers(user, shell, line):
    if shell == "zsh":
        return set(zsh_offers(user, line).split())
    script = {"bash": BASH, "fish": FISH}[shell]
    return set(user.run(shell, "-c", script, env={"LINE": line}).split())


@pytest.mark.parametrize(
    "line, expected",
    [
        ("memo ", set(memo.COMMANDS)),
        ("memo wak", {"wake"}),
        ("memo setup --ca", {"--capture"}),
        ("memo setup claude --capture --m", {"--mcp"}),
        ("memo wake --js", {"--json"}),
        ("memo setup ", set(memo.HOSTS)),
        ("memo setup cla", {"claude", "claude-desktop"}),
        ("memo completion ", {"bash", "zsh", "fish"}),
        ("memo project unl", {"unlink"}),
        ("memo export --format jsonl", {"jsonl"}),
    ],
)
def test_commands_options_and_choices_are_offered(user, shell, line, expected):
    assert offers(user, shell, line) == expected


@pytest.mark.parametrize(
    "line, unwanted",
    [("memo setup claude ", "codex"), ("memo search setup --ca", "--capture")],
)
def test_a_word_is_not_offered_out_of_its_place(user, shell, line, unwanted):
    assert unwanted not in offers(user, shell, line)


@pytest.mark.parametrize("shell", ["zsh", "fish"])  # bash leaves files to Readline
def test_a_file_is_offered_where_there_are_no_choices(user, shell):
    assert offers(user, shell, "memo import not") == {"notes.txt"}
