"""Bundles. Their libraries and commands run on devices, so only an admin changes them."""

from pydantic import Field

from opfarm.access.tokens import Caller
from opfarm.api.operations.operation import Body, Limit, Page, operation, page_by_name
from opfarm.bundles import catalog
from opfarm.bundles.catalog import BundleInfo, Progress
from opfarm.bundles.layers import BundleLayer
from opfarm.store.database import Store


class NewBundle(Body):
    sources: list[BundleLayer | str] = Field(
        description="Each overrides those before it. A string is a pip requirement, Maven coordinates or a "
        "path on the server. A layer is a source that the client has read, and whose files it has uploaded."
    )
    preset: str | None = None
    maven_repository: str | None = None


@operation("PUT", "/bundles/{bundle}", "admin")
def add_bundle(
    store: Store, caller: Caller, bundle: str, body: NewBundle, *, progress: Progress = lambda _: None
) -> BundleInfo:
    """The same content under the same name again changes nothing. Other content is refused."""
    from opfarm.api.spec_checks import Vetting

    layers = (source for source in body.sources if isinstance(source, BundleLayer))
    Vetting(store, caller).check_files(file for layer in layers for file in layer.all_files())
    return catalog.add_bundle(
        store,
        bundle,
        body.sources,
        preset=body.preset,
        maven_repository=body.maven_repository,
        progress=progress,
    )


@operation("GET", "/bundles", "viewer")
def list_bundles(
    store: Store, caller: Caller, cursor: str | None = None, limit: Limit = 50
) -> Page[BundleInfo]:
    return page_by_name(catalog.list_bundles(store), limit, cursor, lambda bundle: bundle.name)


@operation("GET", "/bundles/{bundle}", "viewer")
def show_bundle(store: Store, caller: Caller, bundle: str) -> BundleInfo:
    return catalog.show_bundle(store, bundle)


@operation("DELETE", "/bundles/{bundle}", "admin")
def remove_bundle(store: Store, caller: Caller, bundle: str) -> BundleInfo:
    """Refused while an unfinished job names it."""
    removed = catalog.show_bundle(store, bundle)
    catalog.remove_bundle(store, bundle)
    return removed
