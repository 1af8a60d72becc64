import os
from contextlib import closing

import pytest

from opfarm.bundles.catalog import add_bundle, resolve_bundle
from opfarm.store.database import Store
from tests.bundles.builds import device


class Shelf:
    """A store, and short ways to add to it and to take from it."""

    def __init__(self, store):
        self.store = store
        self.said = []

    def add(self, *sources, name="b", **options):
        return add_bundle(self.store, name, [str(source) for source in sources], **options)

    def resolve(self, facts=None, name="b", defaults=()):
        return resolve_bundle(self.store, name, defaults, facts or device(), self.said.append)

    def bundle(self, *sources, facts=None):
        self.add(*sources)
        return self.resolve(facts)

    def content(self, bundle, name):
        return self.store.files.path(bundle.find(name).sha256).read_bytes()


@pytest.fixture
def shelf(tmp_path):
    with closing(Store(tmp_path / "home")) as store:
        yield Shelf(store)


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OPFARM_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def index(tmp_path, monkeypatch, own_cache):
    """The only folder in which pip looks for wheels."""
    (folder := tmp_path / "index").mkdir()
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setattr("opfarm.bundles.cache._FIRST_REPORT_S", 600)  # A busy machine says no more.
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    return folder
