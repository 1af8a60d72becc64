import pytest

from opfarm.errors import SpecError
from opfarm.formats.yaml_nodes import read_yaml


@pytest.fixture
def read(tmp_path):
    def of(text, encoding="utf-8"):
        (tmp_path / "a.yaml").write_bytes(text.encode(encoding))
        return read_yaml(tmp_path / "a.yaml", "a.yaml").value

    return of


def test_a_long_file_loads_though_each_entry_uses_an_alias(read):
    entries = "".join(f"- {{<<: *usual, name: d{n}, url: u}}\n" for n in range(2100))
    found = read(f"usual: &usual {{host: lab1, tags: {{a: b}}}}\ndevices:\n{entries}")["devices"].value
    assert (len(found), found[-1].value["host"].value) == (2100, "lab1")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line", ["~~c: 2", "  c:~2", "  c: 2~", "  c: [1,~2]", "  c: 2~# why", "~"])
def test_a_no_break_space_is_named_on_its_own_line(read, line, encoding):
    text = f"a:\r\n  b: 1\r\n{line}\r\n  d: 3\r\n".replace("~", "\u00a0")
    with pytest.raises(SpecError, match=r"a.yaml, line 3: YAML takes the no-break space \(U\+00A0\)"):
        read(text, encoding)


def test_one_inside_a_value_or_a_comment_stays(read):
    found = read("#~top\na: x~y  #~why\nb: '~'\nc: |\n  ~z\n".replace("~", "\u00a0"))
    assert [node.value.replace("\u00a0", "~") for node in found.values()] == ["x~y", "~", "~z\n"]
