"""Runs pip with the user's own indexes, and tells a missing wheel from an index in trouble."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from opfarm.bundles.cache import DownloadMeter
from opfarm.errors import InfrastructureError
from opfarm.home import cache_folder

# Only a wheel's plain libraries are used, so a build for any Python will do. These cover old releases too.
_PYTHONS = tuple(dict.fromkeys((f"{sys.version_info.major}.{sys.version_info.minor}", "3.12", "3.10")))
# Settings that are about the user's own environment. A variable also overrides pip's configuration files.
_NEUTRAL_SETTINGS = {
    "PIP_CONSTRAINT": os.devnull,
    "PIP_REQUIREMENT": os.devnull,
    "PIP_REQUIRE_HASHES": "no",
    "PIP_REQUIRE_VIRTUALENV": "no",
    "PIP_USER": "no",
    "PIP_QUIET": "0",
}
_NOT_FOUND = "No matching distribution found"
# pip logs an index that it cannot read, goes on, and ends as if the package were not there.
_INDEX_TROUBLE = r"Could not fetch URL (?!\S+ 404 )(.*?)(?: - skipping)?$"
_REFUSED = r"\S+ 40[13] "
_PIP_SECONDS = 3600


def run_pip(
    arguments: Sequence[str], platforms: Sequence[str], progress: Callable[[str], None] = lambda _: None
) -> Iterator[str]:
    """pip's log, for each Python version for which it finds the package. No platforms means this host."""
    cause = None
    for python in _PYTHONS:
        options = ["--only-binary=:all:", "--ignore-requires-python", f"--python-version={python}"]
        options += [f"--platform={platform}" for platform in platforms]
        done, log = _run([*arguments, *options], DownloadMeter(arguments[-1], progress))
        if done.returncode == 0:
            yield log
            cause = None
        elif _NOT_FOUND not in log:
            cause = (done.stderr.strip().splitlines() or [f"exit code {done.returncode}"])[-1]
            break
        elif trouble := re.search(_INDEX_TROUBLE, log, re.MULTILINE):
            cause = trouble[1]
            # One index of several may refuse a name that it lacks, while another has it for the next Python.
            if not re.match(_REFUSED, cause):
                break
    if cause:
        raise InfrastructureError(
            f"pip could not fetch {arguments[-1]}: {cause}",
            "Check this host's network, and the index and its login in `pip config list`.",
        )


def _run(arguments: Sequence[str], meter: DownloadMeter) -> tuple[subprocess.CompletedProcess[str], str]:
    cache_folder().mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="pip-", dir=cache_folder()) as scratch:
        log = Path(scratch, "log")
        log.touch()
        argv = [sys.executable, "-m", "pip", *arguments]
        argv += ["--no-input", "--disable-pip-version-check", f"--log={log}"]
        deadline = time.monotonic() + _PIP_SECONDS
        with subprocess.Popen(
            argv,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            env={**os.environ, **_NEUTRAL_SETTINGS, "TMPDIR": scratch},
        ) as pip:
            try:
                while time.monotonic() < deadline:
                    with suppress(subprocess.TimeoutExpired):
                        _, errors = pip.communicate(timeout=0.5)
                        done = subprocess.CompletedProcess(argv, pip.returncode, "", errors)
                        return done, log.read_text(errors="replace")
                    if meter.is_due():
                        _report(log, meter)
            finally:
                pip.kill()
    raise InfrastructureError("pip did not finish in an hour.", "Check this host's network.")


def _report(log: Path, meter: DownloadMeter) -> None:
    """pip draws its own bar only at a terminal, so this watches the file that it writes beside the log."""
    said = log.read_text(errors="replace")
    if "Installing collected packages" in said:
        return meter.show_unpacking()
    sizes = re.findall(r"\.whl \(([\d.]+) MB\)", said)
    so_far = 0
    with suppress(FileNotFoundError):
        so_far = max((wheel.stat().st_size for wheel in log.parent.glob("*/*.whl")), default=0)
    return meter.show(so_far, round(float(sizes[-1]) * 10**6) if sizes else None)
