"""`device shell`, and the password prompt of `device add`."""

import os
import shlex
import subprocess
from contextlib import closing

import pytest

from tests.lab.keyboard import Keyboard
from tests.lab.machine import wait_until
from tests.lab.packages import command, debian
from tests.user import ENDLESS


@pytest.fixture(autouse=True)
def _no_credentials_of_the_developer(monkeypatch, tmp_path, sqlite_store):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("OPFARM_USER", "ada")
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)


def changes(cli, name):
    return [event["change"] for event in reversed(cli.json("device", "history", name))]


def add_by_password(cli, board, install_key):
    with closing(Keyboard(cli, "device", "add", "rb3", board.password_url)) as person:
        person.expect("assword")
        wait_until(lambda: not person.echoes(), "the prompt to hide what is typed")
        person.type(f"{board.password}\n")
        person.expect("Install its own key")
        person.type(install_key)
        assert person.wait() == 0, person.screen
    return person


def test_a_password_is_asked_for_once_and_a_key_then_takes_its_place(cli, private_board):
    person = add_by_password(cli, private_board, install_key="\n")

    assert cli.json("device", "show", "rb3")["key_file"] == str(cli.home / "id_ed25519")
    assert (cli.home / "id_ed25519").stat().st_mode & 0o777 == 0o600
    shell = cli.start("device", "shell", "rb3", "pwd", stdin=subprocess.DEVNULL)
    assert shell.communicate()[0] == f"{private_board.password_home}\n"
    kept = b"".join(path.read_bytes() for path in cli.home.rglob("*") if path.is_file())
    assert private_board.password not in person.screen and private_board.password.encode() not in kept


def test_whoever_declines_the_key_leaves_the_device_as_it_was(cli, dropbear_board):
    add_by_password(cli, dropbear_board, install_key="n\n")

    assert cli.json("device", "show", "rb3")["key_file"] is None
    assert not (cli.home / "id_ed25519").exists()


def test_away_from_a_terminal_nothing_is_asked_and_nothing_is_added(cli, dropbear_board):
    error = cli.json("device", "add", "rb3", dropbear_board.password_url, code=1)["error"]

    assert "OPFARM_SSH_PASSWORD" in error["hint"]
    assert cli.json("device", "list") == []


def test_a_shell_has_a_terminal_and_reserves_the_device_while_it_is_open(cli, openssh_board):
    cli.add("rb3", openssh_board)
    with closing(Keyboard(cli, "device", "shell", "rb3")) as person:
        wait_until(lambda: not person.echoes(), "the keyboard to go to the device")
        person.type("stty size\n")
        person.expect("24 80")
        assert cli.json("device", "show", "rb3")["reservation"]["holder"] == "ada"
        person.resize(30, 100)
        person.type("until [ \"$(stty size)\" = '30 100' ]; do sleep 0.1; done; exit 7\n")

        assert person.wait() == 7 and person.echoes()
    assert changes(cli, "rb3") == ["added", "reserved", "released"]


@pytest.mark.parametrize("kind", ["busybox_board", "local_device"])
def test_a_command_gets_its_words_streams_and_exit_code(cli, request, kind):
    cli.add("d", request.getfixturevalue(kind))
    cli("device", "reserve", "d", "--for", "2h")
    words = ("sh", "-c", 'cat; echo "$1" >&2; exit 3', "sh", "two  words; $HOME")

    shell = cli.start("device", "shell", "d", "--", *words, stdin=subprocess.PIPE)

    assert shell.communicate("typed\n" * 50_000) == ("typed\n" * 50_000, "two  words; $HOME\n")
    assert shell.returncode == 3
    assert cli.json("device", "show", "d")["state"] == "reserved"


def test_a_shell_here_does_not_inherit_the_commands_own_limit_on_blas(cli, monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)

    shell = cli.start("device", "shell", "local", 'echo "<$OPENBLAS_NUM_THREADS>"', stdin=subprocess.DEVNULL)

    assert shell.communicate()[0] == "<>\n"


def test_a_phones_shell_goes_through_its_own_adb_server(cli, phone, tmp_path, monkeypatch):
    (tmp_path / "adb").write_text(
        f'#!/bin/sh\nexec {shlex.join(command(debian(["adb"]), "usr/bin/adb"))} "$@"\n'
    )
    (tmp_path / "adb").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    cli.add("s24", phone)

    shell = cli.start("device", "shell", "s24", "getprop ro.serialno; exit 5", stdin=subprocess.DEVNULL)

    assert (shell.communicate()[0], shell.returncode) == (f"{phone.hardware_serial}\n", 5)


def test_a_shell_is_refused_on_anothers_device_or_another_hosts(cli, monkeypatch):
    cli("device", "add", "far", "ssh://far.invalid", "--host", "lab1")
    cli("device", "reserve", "local")
    monkeypatch.setenv("OPFARM_USER", "bob")

    assert "attached to the host lab1" in cli("device", "shell", "far", "true", code=2).stderr
    assert "reserved by ada" in cli("device", "shell", "local", "true", code=2).stderr


def test_a_shell_waits_for_the_running_job(cli, model, tmp_path):
    run = cli.start("run", model, *ENDLESS)
    wait_until(lambda: list(cli.home.glob("device/attempts/*/rounds/*/records.jsonl")), "a runner")
    (job,) = cli.json("job", "list")

    shell = cli.start("device", "shell", "local", "--", "touch", tmp_path / "in", stdin=subprocess.DEVNULL)

    try:
        assert f"Waiting for the job {job['id']}" in shell.stderr.readline()
        assert not (tmp_path / "in").exists()
    finally:
        cli("job", "cancel", job["id"])
    assert (shell.wait(), run.wait()) == (0, 1) and (tmp_path / "in").exists()
