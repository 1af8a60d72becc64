"""What can be checked without the slow run of the playbook."""

import re
import tomllib
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


def test_it_names_the_wheel_that_this_checkout_builds():
    version = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["version"]
    inventory = (CHECKOUT / "ansible/inventory.example.yml").read_text()

    assert re.findall(r"opfarm-([^-]+)-py3-none-any\.whl", inventory) == [version]
