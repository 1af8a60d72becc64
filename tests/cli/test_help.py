import re
import shlex
import subprocess
import sys
from itertools import takewhile

import click
import pytest

from opfarm.cli import opfarm as root
from tests.cli.commands import commands
from tests.user import QUICK


def examples(text):
    """The words after `opfarm` in each, without the shell's own syntax around it."""
    lines = takewhile(str.strip, re.split(r"Examples?:\n", text)[1].splitlines())
    return [
        shlex.split(re.search(r"opfarm (.*?)(\)\"| \| | > |$)", line)[1], comments=True) for line in lines
    ]


def parse(command, words):
    """As far as calling the command."""
    context = command.make_context(command.name, words[:1] if isinstance(command, click.Group) else words)
    if isinstance(command, click.Group):
        parse(command.resolve_command(context, words)[1], words[1:])


def test_every_commands_help_has_an_example_of_it_and_every_example_parses(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("farm.pem", "farm.key"):
        (tmp_path / name).touch()
    for path, _ in commands():
        shown = cli(*path, "--help").stdout
        assert "..." not in shown.partition("Commands:")[2], "a summary is cut short"
        found = examples(shown)
        assert any(tuple(words[: len(path)]) == path for words in found), path
        for words in found:
            parse(root, words)


def test_every_flag_says_what_it_does():
    flags = [(path, flag) for path, command in commands() for flag in command.params]
    assert [(path, f.name) for path, f in flags if isinstance(f, click.Option) and not f.help] == []


def test_help_imports_nothing_but_click_and_the_table_of_options():
    script = "import sys; a = set(sys.modules); import opfarm.cli; opfarm.cli.invoke(['--help'])"
    printed = subprocess.check_output(
        [sys.executable, "-c", f"{script}; print(*set(sys.modules) - a)"], text=True
    )
    loaded = {name for name in printed.splitlines()[-1].split() if not name.startswith("opfarm.cli")}
    foreign = {name for name in loaded if name.partition(".")[0] not in {*sys.stdlib_module_names, "click"}}
    ours = {"opfarm", "opfarm.errors", "opfarm.startup_load", "opfarm_protocol", "opfarm_protocol.options"}
    assert foreign == ours


@pytest.mark.parametrize("command", [["job", "list"], ["device", "list"], ["status"]])
def test_a_command_that_lists_loads_nothing_that_measures_or_reports(sqlite_store, command):
    script = f"import sys, opfarm.cli; opfarm.cli.invoke({command}); print(*sys.modules)"

    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())

    assert "opfarm.api.farm" in loaded
    assert not loaded & {"numpy", "yaml", "celery", "opfarm.analysis", "opfarm.execution", "opfarm.sweeps"}


def test_a_run_whose_bundle_is_stored_loads_nothing_that_fetches_or_builds(cli, model):
    cli("run", model, *QUICK)
    words = ["run", str(model), "--rounds", "1", "--iterations", "20"]
    script = f"import sys, opfarm.cli; assert not opfarm.cli.invoke({words}); print(*sys.modules)"

    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())

    assert "opfarm.execution.collation" in loaded
    assert not loaded & {"yaml", "filelock", "psutil", "numpy.ma", "packaging.requirements", "celery"}
    assert "opfarm.store.tables.sweeps" not in loaded
