"""What `import opfarm` gives."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import opfarm
from tests.api.manual import PAGE

PUBLIC = {
    *("Farm", "Result", "Comparison", "SweepReport", "Device", "Update", "find_regressions", "Regression"),
    *("SideTable", "Tuning", "to_dataframe"),
    *("OpfarmError", "NotFound", "Forbidden", "DeadlineExceeded", "JobFailed"),
}


def test_the_public_names_are_these_and_each_is_in_the_manual():
    assert set(opfarm.__all__) == set(dir(opfarm)) == PUBLIC
    assert {getattr(opfarm, name).__name__ for name in PUBLIC} == PUBLIC
    assert set(re.findall(r"`(\w+)`", PAGE)) >= PUBLIC
    with pytest.raises(AttributeError, match="no attribute 'Fram'"):
        opfarm.Fram  # noqa: B018


def test_a_type_checker_sees_the_same_objects():
    source = Path(opfarm.__file__)
    typed = next(node for node in ast.parse(source.read_text()).body if isinstance(node, ast.If))
    seen = {}
    exec(ast.unparse(typed.body), {}, seen)
    assert seen == {name: getattr(opfarm, name) for name in PUBLIC}
    assert source.with_name("py.typed").exists()


def test_importing_the_package_imports_nothing_else():
    script = "import sys; before = set(sys.modules); import opfarm; print(*set(sys.modules) - before)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert [name for name in loaded if name.partition(".")[0] not in sys.stdlib_module_names] == ["opfarm"]


def test_find_regressions_gives_the_first_slow_point_and_the_ratio():
    (found,) = opfarm.find_regressions([100, 101, 99] * 4 + [150, 151, 149] * 3)
    assert isinstance(found, opfarm.Regression)
    assert (found.index, found.ratio) == (12, pytest.approx(1.5, rel=0.01))
