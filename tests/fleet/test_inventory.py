"""`device import`, and `device set`."""

import pytest

YAML = """\
defaults:
  host: lab1
  tags: {team: vision}
devices:
  - name: rb3
    url: ssh://profiler@rb3.invalid
    key: ~/.ssh/lab
    cache_quota: 1.5GB
    power_cycle: uhubctl -l '1 1' -a cycle
    tags: {rack: 02, place: Zürich}
  - name: s24
    url: adb://R5CX10ABCDE
    host: lab2
    tags: [rack=3, "place=Paris, west"]
"""
CSV = """\
name,url,host,key,cache_quota,power_cycle,rack,place,tags
rb3,ssh://profiler@rb3.invalid,lab1,~/.ssh/lab,1.5GB,uhubctl -l '1 1' -a cycle,02,Zürich,team=vision
s24,adb://R5CX10ABCDE,lab2,,,,3,"Paris, west",team=vision
"""
SPREADSHEET = """\
Devices of the vision team;;;;;;;;;
;;;;;;;;;
Device name;URL ;Lab host;Key file;Cache quota;Power cycle;Rack;Place;tag:team;
 rb3 ;ssh://profiler@rb3.invalid;lab1;~/.ssh/lab;1500 MB;uhubctl -l '1 1' -a cycle;02;Zürich;vision;
;;;;;;;;;
# pixel;adb://lent-out;;;;;;;;
s24;adb://R5CX10ABCDE;lab2;;;;3;Paris, west;vision;
""".replace("\n", "\r\n")
LAB = [
    {
        "name": "rb3",
        "url": "ssh://profiler@rb3.invalid",
        "host": "lab1",
        "key_file": "~/.ssh/lab",
        "cache_quota_bytes": 1_500_000_000,
        "power_cycle": ["uhubctl", "-l", "1 1", "-a", "cycle"],
        "tags": {"team": "vision", "rack": "02", "place": "Zürich"},
    },
    {
        "name": "s24",
        "url": "adb://R5CX10ABCDE",
        "host": "lab2",
        "key_file": None,
        "cache_quota_bytes": None,
        "power_cycle": [],
        "tags": {"team": "vision", "rack": "3", "place": "Paris, west"},
    },
]


@pytest.fixture
def load(cli, sqlite_store, tmp_path):
    def import_(name, content, *options, code=0):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return cli.json("device", "import", tmp_path / name, *options, code=code)

    return import_


def settings(cli):
    return [{key: device[key] for key in LAB[0]} for device in cli.json("device", "list")]


def actions(report):
    return {line["name"]: line["action"] for line in report}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lab.yaml", YAML),
        ("lab.txt", YAML.replace("\n", "\r\n").encode("utf-8-sig")),
        ("lab.csv", CSV),
        ("lab.CSV", SPREADSHEET.encode("utf-8-sig")),
        ("lab.txt", SPREADSHEET.replace(";", "\t").encode("utf-16")),
    ],
    ids=["yaml", "notepad", "csv", "semicolons", "unicode text"],
)
def test_every_form_of_a_file_gives_the_same_lab(cli, load, name, content):
    assert actions(load(name, content)) == {"rb3": "added", "s24": "added"}
    assert settings(cli) == LAB


def test_yaml_may_list_devices_by_name_and_a_key_lies_beside_the_file(cli, load, tmp_path):
    (tmp_path / "id").touch()
    load("lab.yaml", "devices:\n  a: ssh://a.invalid\n  b: {url: 'ssh://b.invalid', key: id}\n")

    assert [(d["name"], d["url"], d["key_file"]) for d in settings(cli)] == [
        ("a", "ssh://a.invalid", None),
        ("b", "ssh://b.invalid", str(tmp_path / "id")),
    ]


def test_importing_again_changes_nothing(cli, load):
    load("lab.yaml", YAML)
    before = [cli.json("device", "show", name) for name in ("rb3", "s24")]

    assert actions(load("lab.csv", CSV)) == {"rb3": "unchanged", "s24": "unchanged"}
    assert [cli.json("device", "show", name) for name in ("rb3", "s24")] == before


def test_a_dry_run_says_what_the_import_then_does_and_unlisted_devices_stay(cli, load):
    load("lab.csv", CSV)
    unit = cli.json("device", "show", "s24")["unit"]
    edited = "name,url,host,rack\nS24,adb://R5CX10ABCDE,lab2,4\nnew,ssh://new.invalid,lab2,5\n"

    foreseen = load("lab.csv", edited, "--dry-run")

    assert settings(cli) == LAB
    assert [(line["name"], line["action"], line["changes"]) for line in foreseen] == [
        ("s24", "changed", ["tag rack: 3 → 4", "tag place: Paris, west → none", "tag team: vision → none"]),
        ("new", "added", ["url: ssh://new.invalid", "host: lab2", "tag rack: 5"]),
    ]
    assert load("lab.csv", edited) == foreseen
    assert [device["tags"] for device in settings(cli)] == [{"rack": "5"}, LAB[0]["tags"], {"rack": "4"}]
    assert cli.json("device", "show", "s24")["unit"] == unit


GOOD_ROWS = "name,url,cache_quota\ns24,adb://OTHER,\nnew,ssh://new.invalid,\n"
GOOD_ENTRY = "- name: new\n  url: ssh://new.invalid\n"


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.csv", GOOD_ROWS + "x,ftp://x,", "a.csv, line 4: "),
        ("a.csv", GOOD_ROWS + "Total,,", "line 4: 'Total' has no url"),
        ("a.csv", GOOD_ROWS + ",ssh://x.invalid,", "line 4: the device has no name"),
        ("a.csv", GOOD_ROWS + "a=b,ssh://x.invalid,", "line 4: 'a=b' cannot be a device's name"),
        ("a.csv", GOOD_ROWS + "NEW,ssh://x.invalid,", "line 4: NEW is already listed, at a.csv, line 3"),
        ("a.csv", GOOD_ROWS + "x,ssh://new.invalid,", "line 4: ssh://new.invalid is the address of new"),
        ("a.csv", GOOD_ROWS + "x,ssh://x.invalid,8", "line 4: '8' is not a size with a unit"),
        ("a.csv", GOOD_ROWS + "x,ssh://x.invalid,1.500GB", "line 4: '1.500GB' is not a size"),
        ("a.csv", GOOD_ROWS + "x,ssh://x.invalid,,more", "line 4: 'more' is in a column with no heading"),
        ("a.csv", GOOD_ROWS + '"x,ssh://x.invalid,', "line 4: unexpected end of data"),
        ("a.csv", GOOD_ROWS + "x,ssh://me:hunter2@x.invalid,", "a.csv, line 4: "),
        ("a.csv", (GOOD_ROWS + "Zürich,ssh://x.invalid,").encode("cp1252"), "line 4: it is not UTF-8"),
        ("a.csv", 'A title\n\nname,url,note\na,adb://A,"two\nlines"\nb,,', "line 6: 'b' has no url"),
        ("a.csv", "name,url,password\nx,ssh://x.invalid,hunter2", "line 1: an inventory must not hold pass"),
        ("a.csv", "name,url,hots\nx,ssh://x.invalid,lab1", "line 1: 'hots' is not a setting"),
        ("a.csv", "name,uri\nx,ssh://x.invalid", "line 1: there is no column `url`"),
        ("a.csv", "name,url\n", "lists no device"),
        ("a.xlsx", b"PK\3\4", "is a workbook"),
        ("a.yaml", GOOD_ENTRY + "- name: x\n  ulr: ssh://x.invalid", "line 4: there is no key `ulr`"),
        ("a.yaml", GOOD_ENTRY + "- name: x\n", "line 3: 'x' has no url"),
        ("a.yaml", GOOD_ENTRY + "  url: ssh://x.invalid", "line 3: `url` comes twice"),
        ("a.yaml", GOOD_ENTRY + "  tags: [fast]", "line 3: the tag 'fast' is not KEY=VALUE"),
        ("a.yaml", GOOD_ENTRY + "  host: [a, b]", "line 3: `host` takes a single value"),
        ("a.yaml", GOOD_ENTRY + "  key: absent", "line 1: The key file "),
        ("a.yaml", GOOD_ENTRY + "\thost: a", "line 3: YAML allows no tab"),
    ],
    ids=lambda value: value[-25:] if isinstance(value, str) else "bytes",
)
def test_one_mistake_is_named_by_its_line_and_nothing_changes(cli, load, name, content, said):
    load("lab.csv", CSV)

    error = load(name, content, code=2)["error"]

    assert said in error["message"] and error["hint"] and "hunter2" not in str(error)
    assert settings(cli) == LAB


def test_an_import_that_would_move_a_busy_device_changes_nothing(sim, cli, tmp_path):
    sim.add("idle", "busy")
    job = sim.submit("busy")
    sim.dispatch()
    file = tmp_path / "lab.csv"
    file.write_text("name,url,rack\nidle,ssh://user@idle.invalid,1\nbusy,ssh://user@moved.invalid,2\n")

    said = cli("device", "import", file, code=2).stderr
    assert "line 3: busy cannot move" in said and job in said
    assert [device.tags for device in sim.devices.list()] == [{}, {}]

    sim.end("busy")
    cli("device", "import", file)
    by_tag = sim.submit("rack=1")
    assert sim.dispatch() == {"idle": by_tag, "busy": "check"}


def test_set_changes_what_is_given_and_an_empty_value_unsets(cli, load):
    load("lab.csv", CSV)

    emptied = ("--key", "", "--cache-quota", "", "--power-cycle", "")
    cli("device", "set", "rb3", "--tag", "RACK=9", "--untag", "place", *emptied)

    unset = {"key_file": None, "cache_quota_bytes": None, "power_cycle": []}
    assert settings(cli)[0] == LAB[0] | unset | {"tags": {"team": "vision", "RACK": "9"}}
