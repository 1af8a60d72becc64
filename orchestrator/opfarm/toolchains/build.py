"""Compiles a recipe once, and keeps the program under a hash of all that went into it."""

import hashlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

import opfarm_agent
from opfarm.bundles.bundle import Bundle, BundleFile
from opfarm.bundles.host_folder import materialize
from opfarm.errors import InfrastructureError, RuntimeFailure
from opfarm.home import cache_folder
from opfarm.store.files import FileStore
from opfarm.toolchains.compiler import Compiler, Progress
from opfarm.toolchains.recipe import Recipe

SOURCES = Path(opfarm_agent.__file__).with_name("native")
CORE = ("records.c", *sorted(source.name for source in SOURCES.glob("runner*.c")))

_PROGRAM = "runner"
_QUOTE_CHARACTERS = 400


def linked_files(recipe: Recipe, bundle: Bundle) -> list[BundleFile]:
    found = {file.name: file for pattern in recipe.libraries for file in _needed(recipe, bundle, pattern)}
    return list(found.values())


def build(recipe: Recipe, compiler: Compiler, bundle: Bundle, files: FileStore, progress: Progress) -> Path:
    libraries = linked_files(recipe, bundle)
    headers = [file for folder in recipe.include_folders for file in _needed(recipe, bundle, f"{folder}/*")]
    commands = _commands(recipe, compiler, libraries)
    key = _key(recipe, compiler, commands, [*libraries, *headers])
    program = cache_folder() / "runners" / f"{recipe.name}-{key}"
    if os.path.isfile(program):
        return program
    log = Path(f"{program}.log")
    try:
        program.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{program}.lock"):
            if not program.is_file():
                progress(f"Building the {recipe.name} runner")
                with tempfile.TemporaryDirectory(dir=program.parent) as scratch:
                    folder = Path(scratch)
                    _link_inputs(
                        folder, libraries, materialize(bundle, files) if libraries or headers else None
                    )
                    compiler.prepare(folder)
                    for words in commands:
                        _run(recipe, compiler, words, folder, log)
                    _keep(folder / _PROGRAM, program)
    except OSError as error:
        raise InfrastructureError(
            f"The {recipe.name} runner cannot be built in {program.parent}: {error}",
            "Make room there, or set OPFARM_CACHE to a folder that opfarm can write to.",
        ) from error
    return program


def _needed(recipe: Recipe, bundle: Bundle, pattern: str) -> list[BundleFile]:
    if found := bundle.matching(pattern):
        return found
    raise RuntimeFailure(
        f"Bundle {bundle.name} has no {pattern}, which the {recipe.name} runner is built against.",
        f"Add a bundle with the runtime's headers and libraries, or with a prebuilt {recipe.program}.",
    )


def _commands(recipe: Recipe, compiler: Compiler, libraries: Sequence[BundleFile]) -> list[list[str]]:
    """Paths are relative to the build folder, so none of this host's reaches the program or its hash."""
    own_flags = [
        *(f"-D{define}" for define in recipe.defines),
        *(word for folder in recipe.include_folders for word in ("-isystem", f"bundle/{folder}")),
        *recipe.flags,
    ]
    commands, objects = [], []
    for source in (*CORE, *recipe.sources):
        is_c = source.endswith(".c")
        language = ("-x", "c", "-std=gnu11") if is_c else ("-x", "c++", "-std=gnu++17")
        flags = own_flags if is_c == (recipe.language == "c") else []
        objects.append(f"{source.replace('/', '-')}.o")
        words = [*language, "-O2", "-fPIE", *flags]
        commands.append(compiler.compile_command(f"native/{source}", words, objects[-1]))
    names = [library.basename for library in libraries]
    return [*commands, *compiler.link_commands(objects, names, recipe.flags, _PROGRAM)]


def _key(recipe: Recipe, compiler: Compiler, commands: list[list[str]], used: Sequence[BundleFile]) -> str:
    sources = [SOURCES / name for name in (*CORE, *recipe.sources)]
    sources += sorted([*SOURCES.rglob("*.h"), *SOURCES.glob("android/*.[cS]")])
    ingredients = (
        compiler.command,
        compiler.version(),
        commands,
        [(source.name, source.read_bytes()) for source in sources],
        sorted((file.name, file.sha256) for file in used),
    )
    return hashlib.sha256(repr(ingredients).encode()).hexdigest()[:32]


def _link_inputs(folder: Path, libraries: Sequence[BundleFile], tree: Path | None) -> None:
    (folder / "native").symlink_to(SOURCES)
    if tree:
        (folder / "bundle").symlink_to(tree)
        # Only these go on the link path: a bundle's own libc would not suit the compiler's start files.
        (folder / "lib").mkdir()
        for library in libraries:
            (folder / "lib" / library.basename).symlink_to(tree / library.name)


def _run(recipe: Recipe, compiler: Compiler, words: list[str], folder: Path, log: Path) -> None:
    done = compiler.run(words, folder)
    if done.returncode == 0:
        return
    log.write_text(f"{' '.join(done.args)}\n{done.stdout}", encoding="utf-8")
    lines = done.stdout.strip().splitlines() or [f"exit code {done.returncode}"]
    marks = ("error", "undefined", "cannot")
    cause = next((line for line in lines if any(mark in line.lower() for mark in marks)), lines[-1])
    raise RuntimeFailure(
        f"{compiler.command[0]} could not build the {recipe.name} runner: {cause[:_QUOTE_CHARACTERS]}",
        f"Its whole output is in {log}. Check that the compiler and the bundle suit the device, "
        f"or add a prebuilt {recipe.program} to the bundle.",
    )


def _keep(built: Path, program: Path) -> None:
    with built.open("rb") as stream:
        os.fsync(stream.fileno())
    built.replace(program)
