"""What `Transport` promises, on every kind of device."""

import hashlib
import random
import shlex
import tracemalloc
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from opfarm.errors import ConnectionLost, DeviceError, InfrastructureError
from opfarm.transports import connect, shell
from tests.lab.machine import wait_until

REMOTE = ["openssh_board", "dropbear_board", "busybox_board", "phone"]
remote_only = pytest.mark.parametrize("device", REMOTE, indirect=True)
PATIENT_S = 120
ODD_NAMES = ["two words", 'it\'s "so"', "$(touch made)`touch made`", "modèle 模型", "-rf", "a\\nb\n*;&"]


class Stop(OSError):
    """An OSError, because a transport must not take that for a broken link either."""


def stop(_):
    raise Stop


def ignore(_):
    pass


@pytest.fixture(scope="module", params=["local_device", *REMOTE])
def device(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def transport(device, endpoint):
    with connect(endpoint(device.url, device.key_file)) as opened:
        yield opened


@pytest.fixture
def folder(device):
    path = f"{device.home}/{uuid.uuid4().hex}"
    device.shell(f"mkdir {path}")
    yield path
    device.shell(f"rm -rf {path}")


@pytest.fixture
def payload(tmp_path):
    path = tmp_path / "payload"
    path.write_bytes(random.Random(1).randbytes(3_000_001))
    return path


def sparse_file(path, size):
    with path.open("wb") as file:
        file.truncate(size)
    return path


def sleepers(device, seconds):
    return [line for line in device.processes() if line == f"sleep {seconds}"]


def test_streams_stay_apart_and_exit_codes_arrive(transport):
    for code in (0, 1, 127, 255):
        done = transport.run(f"echo out; echo err >&2; exit {code}")
        assert (done.code, done.stdout, done.stderr) == (code, b"out\n", b"err\n")
    assert transport.run("").code == 0
    assert not transport.used_prompt


def test_death_by_a_signal_is_128_plus_its_number(transport):
    for name, code in (("TERM", 143), ("KILL", 137)):
        done = transport.run(f"kill -s {name} $$; sleep 60")
        assert (done.code, done.stderr) == (code, b"")


def test_a_script_has_no_input_or_arguments_and_may_be_wrong(transport):
    assert transport.run("cat; echo $# # a last comment").stdout == b"0\n"
    broken = transport.run("echo 'unclosed }")
    assert broken.code != 0 and broken.stderr


def test_every_byte_value_comes_through(transport):
    escapes = "".join(f"\\{byte:03o}" for byte in range(256))
    done = transport.run(f"printf '{escapes}'; printf '\\r\\n\\377' >&2")
    assert (done.stdout, done.stderr) == (bytes(range(256)), b"\r\n\xff")


def test_calls_share_a_shell_but_no_state_and_outlive_it(device, transport):
    first = transport.run("kept=1; cd /; umask 777; trap '' TERM; echo $PPID; printf @opfarm-ends- >&2")
    second = transport.run('echo $PPID "$kept"; printf @')
    assert (first.stderr, second.stdout.split()[1:]) == (b"@opfarm-ends-", [b"@"])
    if transport.keeps_shell:
        assert second.stdout.split()[0] == first.stdout.strip()
        device.shell(f"kill -s KILL {int(first.stdout)}")
        with suppress(DeviceError):  # Only if its end is still on the way here.
            transport.run("true")
        assert transport.run("echo again").stdout == b"again\n"


def test_a_script_longer_than_any_command_line_runs(transport):
    script = "n=0\n" + 'n=$((n + 1)) # it\'s a "long" script: é $(false)\n' * 3000 + "echo $n"
    assert len(script) > 128 * 1024
    assert transport.run(script, timeout_s=PATIENT_S).stdout == b"3000\n"


def test_output_is_handed_over_while_the_script_runs(device, transport, folder):
    seen = bytearray()

    def answer(data):
        seen.extend(data)
        device.shell(f"touch {folder}/go")

    script = f"echo first; until [ -e {folder}/go ]; do sleep 0.05; done; echo second; exit 3"
    assert transport.stream(script, answer, ignore, idle_s=PATIENT_S) == 3
    assert seen == b"first\nsecond\n"


@pytest.mark.parametrize("code", [0, 3])
def test_over_a_link_the_end_of_a_script_can_come_in_one_piece(device, transport, code):
    script = f"""echo live; echo aside >&2; sleep 0.1
        exec >&"${{gathered_fd:-1}}"; echo one; sleep 0.1; printf 'two\\0'; exit {code}"""
    pieces, said, shell_pid = [], bytearray(), transport.run("echo $PPID").stdout

    assert transport.stream(script, pieces.append, said.extend, idle_s=PATIENT_S, gather=True) == code

    assert (b"".join(pieces), said) == (b"live\none\ntwo\0", b"aside\n")
    assert pieces[-1].endswith(b"one\ntwo\0") or not transport.is_remote
    assert transport.run("echo $PPID").stdout == shell_pid or not transport.keeps_shell


def test_a_file_of_functions_may_be_absent_and_a_board_reads_it_once(device, transport, folder):
    path = f"{folder}/it's functions"

    def call():
        said = bytearray()
        script = 'command -v greet >/dev/null && greet "${kept-}"; kept=1'
        assert transport.stream(script, said.extend, ignore, idle_s=PATIENT_S, functions=path) == 0
        return said

    assert call() == b""
    device.shell(f"cat >{shlex.quote(path)}", f'echo >>{folder}/reads; greet() {{ echo "hi$1"; }}'.encode())

    assert [call(), call()] == [b"hi\n"] * 2
    assert device.shell(f"cat {folder}/reads") == "\n" * (1 if device.url.startswith("ssh:") else 2)


@pytest.mark.parametrize("gather", [False, True])
def test_a_call_does_not_wait_for_a_subshell_that_it_detached(device, transport, folder, gather):
    """A round's supervisor is one, and the call that follows it may be killed."""
    wait = f"until [ -e {folder}/go ]; do sleep 0.05; done; echo >{folder}/went"
    script = f"{{ exec </dev/null >/dev/null 2>&1 5>&-; {wait}; }} &"

    assert transport.stream(script, ignore, ignore, idle_s=PATIENT_S, gather=gather) == 0

    device.shell(f"touch {folder}/go")
    wait_until(lambda: device.run(f"test -e {folder}/went").returncode == 0, "the subshell to end")


def test_more_calls_at_once_than_ssh_has_channels(transport):
    with ThreadPoolExecutor(14) as pool:
        done = pool.map(lambda n: transport.run(f"sleep 0.2; echo {n}", timeout_s=PATIENT_S), range(14))
        assert [int(each.stdout) for each in done] == list(range(14))


def test_endless_output_is_an_error(transport, monkeypatch):
    monkeypatch.setattr(shell, "OUTPUT_LIMIT_BYTES", 1 << 20)
    with pytest.raises(DeviceError, match="more than 1 MiB"):
        transport.run("cat /dev/zero", timeout_s=PATIENT_S)


def test_a_deadline_holds_even_while_output_flows(transport):
    with pytest.raises(ConnectionLost, match=r"within 0\.3 s"):
        transport.run("while :; do echo alive; sleep 0.05; done", timeout_s=0.3)


def test_silence_ends_a_stream_and_its_script(device, transport):
    with pytest.raises(ConnectionLost, match=r"silent for 0\.3 s"):
        transport.stream("sleep 601", ignore, ignore, idle_s=0.3)
    wait_until(lambda: not any("sleep 601" in line for line in device.processes()), "the script to end")


def test_cancelling_ends_the_script_but_not_what_it_detached(device, transport, folder):
    script = f"""
        (trap '' HUP; sleep 602 >/dev/null 2>&1 </dev/null & echo $! >{folder}/pid)
        sleep 603 | sleep 603 &
        echo started; wait
    """

    def stop_once_running(_):
        wait_until(lambda: sleepers(device, 602) and len(sleepers(device, 603)) == 2, "the script to start")
        raise Stop

    with pytest.raises(Stop):
        transport.stream(script, stop_once_running, ignore, idle_s=PATIENT_S)
    wait_until(lambda: not sleepers(device, 603), "the script to end")
    assert sleepers(device, 602)
    assert transport.run(f"kill $(cat {folder}/pid)").code == 0


def test_a_call_that_ends_well_leaves_its_background_process_alone(device, transport):
    pid = int(transport.run("sleep 604 >/dev/null 2>&1 </dev/null & echo $!").stdout)
    transport.close()
    wait_until(lambda: sleepers(device, 604), "the process to start")
    device.shell(f"kill {pid}")


def test_a_file_goes_and_comes_back_whole(device, transport, folder, payload, tmp_path):
    pushed, pulled = [], []
    transport.push(payload, f"{folder}/file", pushed.append)
    assert (
        device.shell(f"sha256sum {folder}/file").split()[0]
        == hashlib.sha256(payload.read_bytes()).hexdigest()
    )
    transport.pull(f"{folder}/file", tmp_path / "back", pulled.append)
    assert (tmp_path / "back").read_bytes() == payload.read_bytes()
    assert sum(pushed) == sum(pulled) == 3_000_001

    transport.push(sparse_file(tmp_path / "empty", 0), f"{folder}/file")
    transport.pull(f"{folder}/file", tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == b""


def test_odd_names_stay_text(device, transport, folder, tmp_path):
    for name in ODD_NAMES:
        (tmp_path / name).write_text(name)
        transport.push(tmp_path / name, f"{folder}/{name}")
        assert device.shell(f"cat {shlex.quote(f'{folder}/{name}')}") == name
        transport.pull(f"{folder}/{name}", tmp_path / f"{name}.back")
        assert (tmp_path / f"{name}.back").read_text() == name


@pytest.mark.parametrize("device", ["local_device", "openssh_board", "phone"], indirect=True)
def test_a_transfer_does_not_hold_the_file_in_memory(transport, folder, tmp_path):
    size = 48 << 20
    tracemalloc.start()
    try:
        transport.push(sparse_file(tmp_path / "large", size), f"{folder}/large")
        transport.pull(f"{folder}/large", tmp_path / "large")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (tmp_path / "large").stat().st_size == size
    assert peak < size / 3
    (tmp_path / "large").unlink()


@remote_only
def test_a_full_disk_is_named_and_the_space_is_given_back(device, transport, tmp_path):
    with pytest.raises(DeviceError, match="disk is full") as caught:
        transport.push(sparse_file(tmp_path / "large", 1 << 30), f"{device.small_dir}/large")
    assert not isinstance(caught.value, ConnectionLost)
    assert transport.run(f"test -e {device.small_dir}/large").code == 1


@pytest.mark.parametrize("device", ["local_device"], indirect=True)
def test_a_full_local_disk_is_named(transport, payload):
    with pytest.raises(DeviceError, match="disk is full"):
        transport.push(payload, "/dev/full")


@remote_only
def test_a_refusal_is_named(device, transport, folder, payload, tmp_path):
    device.shell(f"echo kept >{folder}/locked; chmod 0 {folder}/locked")
    with pytest.raises(DeviceError, match="permission denied") as caught:
        transport.push(payload, f"{folder}/locked")
    assert not caught.value.retryable
    with pytest.raises(DeviceError, match="permission denied"):
        transport.pull(f"{folder}/locked", tmp_path / "back")
    assert device.shell(f"chmod 600 {folder}/locked; cat {folder}/locked") == "kept\n"


def test_what_is_missing_is_named_and_leaves_no_file(transport, folder, payload, tmp_path):
    (into := tmp_path / "into").mkdir()
    with pytest.raises(DeviceError, match=r"absent.*No such file"):
        transport.pull(f"{folder}/absent", into / "file")
    with pytest.raises(DeviceError, match="directory"):
        transport.pull(folder, into / "file")
    with pytest.raises(DeviceError, match=r"Cannot write .*absent/file"):
        transport.push(payload, f"{folder}/absent/file")
    with pytest.raises(InfrastructureError, match="on this host"):
        transport.push(tmp_path / "absent", f"{folder}/file")
    with pytest.raises(InfrastructureError, match="on this host"):
        transport.pull("/dev/null", tmp_path / "absent/file")
    assert not list(into.iterdir())


def test_a_progress_callback_cancels_a_transfer(transport, folder, payload, tmp_path):
    (into := tmp_path / "into").mkdir()
    with pytest.raises(Stop):
        transport.push(payload, f"{folder}/file", stop)
    with pytest.raises(Stop):
        transport.pull("/dev/zero", into / "file", stop)
    assert not list(into.iterdir())
    assert transport.run("echo usable").stdout == b"usable\n"


@remote_only
def test_a_cut_link_is_never_taken_for_the_end_and_leaves_no_process(device, transport):
    def cut_once_running(_):
        wait_until(lambda: sleepers(device, 605), "the script to start")
        device.cut()

    with pytest.raises(ConnectionLost, match="Lost the connection"):
        transport.stream("echo started; sleep 605; :", cut_once_running, ignore, idle_s=PATIENT_S)
    wait_until(lambda: not sleepers(device, 605), "the script to end")


@remote_only
def test_a_link_cut_during_a_push_is_lost(device, transport, folder, payload):
    device.relay.cut_after(1_000_000)
    with pytest.raises(ConnectionLost):
        transport.push(payload, f"{folder}/file")


@remote_only
def test_a_link_cut_during_a_pull_leaves_no_file(device, transport, tmp_path):
    (into := tmp_path / "into").mkdir()
    device.relay.cut_after(1_000_000)
    with pytest.raises(ConnectionLost):
        transport.pull("/dev/zero", into / "file")
    assert not list(into.iterdir())


@remote_only
def test_a_link_that_dies_without_a_word_does_not_hang_a_command(device, transport):
    device.relay.stall()
    with pytest.raises(ConnectionLost, match=r"within 0\.3 s"):
        transport.run("true", timeout_s=0.3)


@remote_only
def test_a_link_that_dies_without_a_word_does_not_hang_a_push(
    device, transport, folder, tmp_path, monkeypatch
):
    monkeypatch.setattr(shell, "TRANSFER_IDLE_S", 0.5)
    with pytest.raises(ConnectionLost, match=r"silent for 0\.5 s"):
        transport.push(
            sparse_file(tmp_path / "large", 1 << 30), f"{folder}/f", lambda _: device.relay.stall()
        )


@pytest.mark.parametrize("device", ["phone"], indirect=True)
def test_the_system_log_of_a_phone_is_its_logcat_and_of_a_lost_one_is_empty(device, transport):
    assert "I init    : boot completed\n" in transport.system_log()
    device.block()
    device.cut()
    assert transport.system_log() == ""


@pytest.mark.parametrize("device", ["local_device"], indirect=True)
def test_the_system_log_is_the_end_of_the_first_that_has_any(transport, tmp_path, monkeypatch):
    for name, body in {"logcat": "exit 1", "journalctl": "echo denied >&2", "dmesg": "seq 5000"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    assert transport.system_log().split() == [str(n) for n in range(3001, 5001)]
