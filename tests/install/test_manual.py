"""The man page and the completions, in the programs that read them."""

import os
import pty
import re
import select
import shlex
import subprocess

import pytest
from user import run


@pytest.fixture(scope="module")
def flags(prefix):
    """The long options of each subcommand, and under "" those of a run."""

    def help_of(*name):
        return run(prefix / "bin/supervise", *name, "--help")

    texts = {"": help_of()} | {name: help_of(name) for name in re.findall(r"^ +supervise ([a-z]+)", help_of(), re.M)}
    assert {"explain", "status", "ls", "verify", "export"} <= set(texts)
    return {name: set(re.findall(r"^ +(?:-\w, ?)?(--[\w-]+)", text, re.M)) for name, text in texts.items()}


def bash(prefix, line):
    script = f"""source "$0"; COMP_WORDS=({shlex.join(line.split(" "))}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
    _supervise; echo "${{COMPREPLY[@]}}" """
    return run("bash", "-c", script, prefix / "share/bash-completion/completions/supervise", cwd=prefix).split()


def fish(prefix, line):
    script = prefix / "share/fish/vendor_completions.d/supervise.fish"
    listing = run("fish", "--no-config", "-c", "source $argv[1]; complete -C $argv[2]", script, line, cwd=prefix)
    return [entry.split("\t")[0] for entry in listing.splitlines()]


def zsh(prefix, line):
    """It completes only in its line editor, so this types the line and reads the screen."""
    setup = (
        "PS1=; LISTMAX=999; fpath=(share/zsh/site-functions $fpath); autoload compinit; compinit -uD; "
        "finish() { zle list-choices; zle -R; print; print THE''END }; zle -N finish; bindkey ^T finish"
    )
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "dumb", "LINES": "200", "COLUMNS": "200"}
    shell = subprocess.Popen(
        ["setsid", "--ctty", "zsh", "-fi"], stdin=theirs, stdout=theirs, stderr=theirs, cwd=prefix, env=environment
    )
    screen = ""

    def type_until(keys, mark):
        nonlocal screen
        screen = ""
        os.write(ours, keys.encode())
        while mark not in screen:
            assert select.select([ours], [], [], 120)[0], screen
            screen += os.read(ours, 65536).decode()

    try:
        (prefix / "setup.zsh").write_text(setup)
        type_until("source setup.zsh; print REA''DY\n", "READY")
        type_until(line + "\x14", "THEEND")
    finally:
        shell.kill()
        shell.wait()
        os.close(ours)
        os.close(theirs)
    return re.sub(r" -- .*", "", screen.replace(line, "")).split()


@pytest.fixture(params=[bash, fish, zsh])
def complete(request, prefix):
    return lambda line: {word.rstrip("/=") for word in request.param(prefix, line)}


def test_every_subcommand_and_flag_is_completed(complete, flags):
    assert complete("supervise ") >= set(flags) - {""}
    for name, expected in flags.items():
        assert complete(f"supervise {name} --".replace("  ", " ")) >= expected
    assert "--max-restarts" not in complete("supervise status --")


def test_values_and_the_command_are_completed(complete):
    assert complete("supervise --preset ") >= {"hf", "lightning"}
    assert complete("supervise --run-dir ") >= {"bin", "share"}
    assert "sha256sum" in complete("supervise -n 2 -- sha")
    assert "--max-restarts" not in complete("supervise -- true --m")


def test_the_man_page_has_every_subcommand_and_flag(prefix, flags):
    command = ["groff", "-man", "-ww", "-Tascii", "-P-cbou", prefix / "share/man/man1/supervise.1"]
    page = subprocess.run(command, capture_output=True, text=True, check=True)
    assert page.stderr == ""
    for name, expected in flags.items():
        section = page.stdout.split(f"\n   {name}\n")[1] if name else page.stdout
        assert set(re.findall(r"--[\w-]+", section)) >= expected
    assert {"SYNOPSIS", "SIGNALS", "ENVIRONMENT", "FILES", "EXAMPLES"} <= set(page.stdout.splitlines())
    synopsis = page.stdout.split("SYNOPSIS")[1].split("DESCRIPTION")[0]
    assert all(f"supervise {name}" in synopsis for name in flags)


def test_the_installed_pages_link_to_installed_files(prefix):
    pages = list((prefix / "share/doc/supervise").rglob("*.md"))
    links = [page.parent / file for page in pages for file in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text())]
    assert any("examples" in link.parts for link in links)
    assert [link for link in links if not link.exists()] == []
