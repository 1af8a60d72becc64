"""`opfarm bundle`."""

import click

from opfarm.cli import completion
from opfarm.cli.output import json_option, note, open_farm, show


@click.group()
def bundle() -> None:
    """Add, list and remove sets of runtime libraries, and build runners.

    \b
    Example:
      opfarm bundle add ort-1.22 onnxruntime==1.22.0
      opfarm run model.onnx --bundle ort-1.22
    """


@bundle.command()
@click.argument("name")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True, type=click.Path())
@click.option(
    "--preset",
    metavar="PROGRAM",
    help="Run this vendor's program from the sources: onnxruntime_perf_test, executor_runner, "
    "qnn_executor_runner, ExecuteNetwork, qnn-net-run or benchmark_model.",
)
@click.option(
    "--maven-repository",
    metavar="URL",
    help="A mirror or folder that AARs come from. Default: OPFARM_MAVEN_REPOSITORY, the mirror in "
    "~/.m2/settings.xml, or Maven Central.",
)
@json_option
def add(
    name: str, sources: tuple[str, ...], preset: str | None, maven_repository: str | None, as_json: bool
) -> None:
    """Add a bundle. Each source overrides those before it.

    A SOURCE is a pip requirement, Maven coordinates, or a local wheel, AAR, archive, .deb, folder, QAIRT SDK,
    program or bundle.yaml.

    \b
    Example:
      opfarm bundle add new-sdk onnxruntime==1.32.0 onnxruntime-qnn==2.7.0 ~/qairt/2.52.0
    """
    from opfarm.reports.terminal.bundles import render_bundle

    added = open_farm().bundles.add(
        name, *sources, preset=preset, maven_repository=maven_repository, progress=note
    )
    show(added, as_json, lambda: render_bundle(added))


@bundle.command("build-runner")
@click.argument("runtime")
@click.option(
    "--for",
    "platform",
    metavar="PLATFORM",
    required=True,
    help="android-ARCH, linux-ARCH, linux-ARCH-musl or macos-ARCH, where ARCH is arm64, armv7 or x86_64.",
)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    type=click.Path(readable=False),
    help="A file or a folder. Default: opfarm-RUNTIME-runner, which is the name that a bundle needs.",
)
@json_option
def build_runner(runtime: str, platform: str, output: str | None, as_json: bool) -> None:
    """Build a runtime's native runner, so that a host with no compiler can have it in a bundle.

    \b
    Example:
      opfarm bundle build-runner onnxruntime --for android-arm64 -o opfarm-onnxruntime-runner
    """
    from opfarm.reports.terminal.console import plain

    written = open_farm().bundles.build_runner(runtime, platform, output, progress=note)
    needs = f" It needs glibc {written.min_glibc} or later." if written.min_glibc else ""
    name = written.name_in_bundle.removeprefix("bin/")
    said = f"Wrote {written.path}.{needs}\nTo use it, give `opfarm bundle add` a file named {name}."
    show(written, as_json, lambda: plain(said))


@bundle.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List the bundles.

    \b
    Example:
      opfarm bundle list
    """
    from opfarm.reports.terminal.bundles import render_bundles

    bundles = open_farm().bundles.list()
    show([each.model_dump(exclude={"builds"}) for each in bundles], as_json, lambda: render_bundles(bundles))


@bundle.command("show")
@click.argument("name", shell_complete=completion.bundles)
@json_option
def show_(name: str, as_json: bool) -> None:
    """Show a bundle's sources, and its files for each platform that it was used on.

    \b
    Example:
      opfarm bundle show ort-1.22
    """
    from opfarm.reports.terminal.bundles import render_bundle

    found = open_farm().bundles.show(name)
    show(found, as_json, lambda: render_bundle(found))


@bundle.command()
@click.argument("name", shell_complete=completion.bundles)
@json_option
def remove(name: str, as_json: bool) -> None:
    """Remove a bundle. Its results stay.

    \b
    Example:
      opfarm bundle remove ort-1.22
    """
    from opfarm.reports.terminal.console import plain

    removed = open_farm().bundles.remove(name)
    show(removed, as_json, lambda: plain(f"Removed {removed.name}."))
