"""`opfarm doctor --report`."""

import json
import zipfile

import pytest

from opfarm.analysis.conditions import Sample
from opfarm.diagnostics import host
from opfarm.diagnostics.masking import Mask, public_facts, public_sensors, public_system_log
from opfarm.fleet.facts import parse_facts, private_words
from opfarm_protocol.facts import DeviceFacts
from opfarm_protocol.records import Samples, parse_record

PRIVATE_FACTS = {"hardware_id", "boot_id", "work_dir", "os_build", "free_bytes"}


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def leaked(report, *words):
    return {word for word in map(str, words) for content in report.values() if word.encode() in content}


def test_a_phones_report_replays_through_the_parsers_and_tells_nobody_whose_it_is(cli, phone, tmp_path):
    work_dir = "/data/local/tmp/alices-work"
    zone = f"{work_dir}/sysroot/sys/class/thermal/thermal_zone0"
    phone.shell(f"mkdir -p {zone}; echo cpu-1-0 >{zone}/type; echo 41500 >{zone}/temp")
    cli.add("alices-phone", phone, "--work-dir", work_dir)
    try:
        findings = cli.json("doctor", "alices-phone", "--report", tmp_path / "r.zip", code=None)
    finally:
        phone.shell(f"rm -rf {work_dir}")
    report = members(tmp_path / "r.zip")

    facts = DeviceFacts.model_validate(cli.json("device", "show", "alices-phone")["facts"])
    replayed = parse_facts(report["facts.txt"])
    assert replayed.model_dump(exclude=PRIVATE_FACTS) == facts.model_dump(exclude=PRIVATE_FACTS)
    assert (replayed.soc, replayed.hexagon, replayed.hardware_id) == ("SM8650", "v75", None)
    assert replayed.free_bytes
    survey = Sample(report["sensors.txt"].decode())
    assert survey.reading(survey.sensors()).temperature_c == 41.5
    records = map(parse_record, report["cpu/round-1/records.jsonl"].splitlines())
    assert [len(record.times_ns) for record in records if isinstance(record, Samples)] == [2]
    assert any(name.startswith("qnn-htp/") for name in report) or facts.arch != "x86_64"
    kept = json.loads(report["report.json"])["findings"]
    assert [(f["check"], f["status"]) for f in kept] == [(f["check"], f["status"]) for f in findings]
    assert not leaked(report, "alices", phone.hardware_serial, facts.boot_id, "127.0.0.1", cli.home, tmp_path)


def test_a_board_that_does_not_answer_gives_a_report_without_its_address(
    cli, dropbear_board, tmp_path, monkeypatch
):
    monkeypatch.setattr(host, "_CHECKS", {})
    cli.add("rb3", dropbear_board)
    dropbear_board.block()

    cli("doctor", "rb3", "--report", tmp_path / "r.zip", code=1)

    report = members(tmp_path / "r.zip")
    assert json.loads(report["report.json"])["findings"][0]["status"] == "failed"
    assert not leaked(report, "rb3", "lab@", "/home/lab", dropbear_board.port, dropbear_board.key_file)
    assert "Cannot write" in cli("doctor", "--report", tmp_path / "no/r.zip", code=2).stderr


def test_readings_keep_only_what_is_known_to_be_harmless():
    printed = (
        b"<<uname\nLinux 6.1.0 aarch64\n\n>>\n<<tree.serial-number\nC0FFEE42\0\n>>\n"
        b"soc0.serial_number=314159265\n"
        b"<<properties\n[ro.soc.model]: [SM8650]\n"
        b"[ril.imei]: [356938035643809]\n[net.hostname]: [Bobs]\n\n>>\n"
        b"private=bob\nprivate=SM8650\nwork_dir=/srv/bob/w\npython=3.11.2 /opt/bob/bin/python3\n"
        b"refused=/mnt/bob: noexec\n<<df\nnas.example:/bob 900 100 800 12% /srv/bob\n\n>>\n--sh--\n\x7fELF"
    )
    dump = (
        "at 5.0\nservice battery\n  level: 80\n  scale: 100\n  Serial: 1234\n  battery QR: GH43-05137A+X1\n"
    )

    public, sensors = public_facts(printed, Mask(private_words(printed))), public_sensors(dump)

    assert not leaked({"": public}, "C0FFEE42", "314159265", "356938035643809", "Bobs", "bob", "nas.example")
    facts = parse_facts(public)
    assert (facts.soc, facts.python_version, facts.free_bytes) == ("SM8650", "3.11.2", 800 * 1024)
    assert "1234" not in sensors and "GH43" not in sensors and Sample(sensors).battery().percent == 80


@pytest.mark.parametrize(
    "private",
    [
        "10.0.0.17",
        "fe80::1c2b:3a4d",
        "a4:5e:60:d1:22:0f",
        "bob@10.0.0.17",
        "bob@mail.example",
        "bob-board",
        "/home/bob/a secret #1",
        "serialno=R5CX",
        "opf_" + "a" * 30,
    ],
)
def test_a_log_loses_what_is_private_and_keeps_what_helps(private):
    line = "12:34:56.789 libQnnHtp.so 2.51.0 hardware.dsp@1.0::IDspService error 0x80000406, code 5005"
    log = f"wifi: joined Bob's network\n{line} {private}.\n"

    public = Mask(["bob-board", "bob", "/home/bob/a secret #1", "5005", "/"])(public_system_log(log))

    assert public.rstrip(".\n") == f"{line} ***"
