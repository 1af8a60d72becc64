"""Check that opfarm installs from wheels on each platform, and runs on the lowest versions that it allows.

uv does the resolving, since pip applies this machine's environment markers whatever platform it is given.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import httpx

from opfarm.web.access import CSRF_HEADER
from tests.lab.programs import write_redis_server

CHECKOUT = Path(__file__).resolve().parents[1]
PYTHONS = ("3.11", "3.14")
# QNN's Linux wheels need glibc 2.34 or 2.35, which no marker can say.
EXTRAS_BY_PLATFORM = {
    "aarch64-apple-darwin": ("native", "postgres", "qnn"),
    "x86_64-apple-darwin": ("native", "postgres", "qnn"),
    "aarch64-manylinux_2_31": ("native", "postgres"),
    "x86_64-manylinux_2_31": ("native", "postgres"),
    "aarch64-manylinux_2_35": ("native", "postgres", "qnn"),
    "x86_64-manylinux_2_35": ("native", "postgres", "qnn"),
}
PAGES = ("/", "/jobs", "/queue", "/submit", "/sweeps", "/comparisons")


def output(*argv, **how):
    argv = [str(word) for word in argv]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=600, **how)
    if done.returncode:
        sys.exit(f"This failed: {' '.join(argv)}\n{done.stdout}{done.stderr}")
    return done.stdout


def uv(*arguments):
    environment = {**os.environ, "MACOSX_DEPLOYMENT_TARGET": "14.0", "UV_PYTHON_DOWNLOADS": "never"}
    return output(sys.executable, "-m", "uv", *arguments, cwd=CHECKOUT, env=environment)


def check_resolution(platform, python):
    """Plain pip prefers a newer source archive to an older wheel, so both ways must give the same."""
    words = ["pip", "compile", "pyproject.toml", "--no-header", "--no-annotate", "--python", sys.executable]
    words += [f"--python-platform={platform}", f"--python-version={python}"]
    words += [f"--extra={extra}" for extra in EXTRAS_BY_PLATFORM[platform]]
    from_wheels = uv(*words, "--only-binary=:all:").split()
    if built := sorted(set(uv(*words).split()) - set(from_wheels)):
        sys.exit(f"On {platform} with Python {python}, pip would build {', '.join(built)} from source.")
    return f"{platform}, Python {python}: {len(from_wheels)} wheels."


def install_lowest(folder):
    uv("venv", "--python", sys.executable, folder)
    install = ["pip", "install", "--python", folder / "bin/python"]
    uv(*install, "--resolution=lowest-direct", "--only-binary=:all:", "--requirements=pyproject.toml")
    uv(*install, "--no-deps", "--reinstall-package=opfarm", ".")
    return folder / "bin/opfarm"


def expect(holds, what):
    if not holds:
        sys.exit(f"On the lowest versions, this failed: {what}.")
    print(f"On the lowest versions, {what}.", flush=True)


def check_running(program, scratch):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPFARM_")}
    environment |= {"OPFARM_HOME": str(scratch / "home"), "OPFARM_CACHE": str(scratch / "cache")}
    # A warning that users would see is a failure.
    environment["PYTHONWARNINGS"] = "error::UserWarning,ignore::DeprecationWarning"
    write_redis_server(program.parent)
    environment["PATH"] = f"{program.parent}{os.pathsep}{environment['PATH']}"

    def opfarm(*arguments):
        return output(program, *arguments, cwd=scratch, env=environment)

    expect("Conv" in opfarm("demo"), "the demo lists its operators")
    find_model = "from opfarm.models.demo import squeezenet; print(squeezenet())"
    model = output(program.with_name("python"), "-c", find_model, cwd=scratch, env=environment).strip()
    try:
        url = json.loads(opfarm("up", "--detach", "--port=0", "--json"))["url"]
        token = opfarm("token", "create", "check", "--role=admin").strip()
        code = json.loads(opfarm("dashboard", "--json"))["url"].partition("#")[2]
        environment |= {"OPFARM_URL": url, "OPFARM_TOKEN": token}
        job = json.loads(opfarm("run", model, "--iterations=3", "--rounds=1", "--json"))
        expect(job["status"] == "succeeded" and job["ops"], "the farm's worker runs a queued job")
        with httpx.Client(base_url=url, trust_env=False, timeout=120, follow_redirects=True) as browser:
            browser.post("/login/link", json={"code": code}, headers={CSRF_HEADER: "1"}).raise_for_status()
            for page in (*PAGES, f"/jobs/{job['id']}"):
                answer = browser.get(page)
                expect((answer.status_code, answer.url.path) == (200, page), f"the dashboard shows {page}")
            metrics = browser.get("/metrics", headers={"Authorization": f"Bearer {token}"})
            expect(re.search("^opfarm_", metrics.text, re.MULTILINE), "the server gives metrics")
    finally:
        environment.pop("OPFARM_URL", None)
        opfarm("down")


def main():
    with ThreadPoolExecutor(4) as pool:
        for line in pool.map(lambda case: check_resolution(*case), product(EXTRAS_BY_PLATFORM, PYTHONS)):
            print(line, flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        check_running(install_lowest(Path(scratch, "venv")), Path(scratch))


if __name__ == "__main__":
    main()
