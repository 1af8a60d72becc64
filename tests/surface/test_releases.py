"""A program written against a release keeps working. `listing.py` records a release's surface."""

from pathlib import Path

import pytest

from tests.surface.listing import REQUIRES, surface

RELEASES = sorted((Path(__file__).parent / "releases").glob("*.txt"))


@pytest.fixture(scope="module")
def today():
    return surface()


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def released(request):
    return set(request.param.read_text().splitlines())


def test_nothing_that_was_released_is_gone(released, today):
    assert {line.split()[0] for line in released} == {"cli", "python", "json", "http", "environment"}
    assert sorted(line for line in released - today if REQUIRES not in line) == []


def test_nothing_that_was_released_requires_more(released, today):
    added = (line for line in today - released if REQUIRES in line)
    assert sorted(line for line in added if line.partition(REQUIRES)[0] in released) == []
