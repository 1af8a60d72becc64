"""A file system that can really be filled: a tmpfs in a mount namespace of its own."""

import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.lab.packages import unavailable

_SIZE = "4g"
"""It takes only as much memory as it holds."""
_SLACK_BYTES = 32 << 20


class SmallDisk:
    """A program that is started with `enter` sees it at `folder`. Any other sees it at `outside`."""

    def __init__(self, folder: Path):
        folder.mkdir()
        script = f'mount -t tmpfs -o size={_SIZE} small "$0" && echo mounted && read -r _'
        self._holder = subprocess.Popen(
            ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        if not self._holder.stdout.readline():
            self.close()
            unavailable("cannot mount a tmpfs in a namespace")
        self.folder, self.outside = folder, Path(f"/proc/{self._holder.pid}/root{folder}")
        self.enter = [
            "nsenter",
            f"--target={self._holder.pid}",
            "--user",
            "--mount",
            "--preserve-credentials",
        ]

    @contextmanager
    def full(self):
        """It shrinks to little more than it holds, and a file takes the rest."""
        self._resize(shutil.disk_usage(self.outside).used + _SLACK_BYTES)
        self.top_up()
        try:
            yield
        finally:
            (self.outside / "filler").unlink()
            self._resize(_SIZE)

    def top_up(self):
        with suppress(OSError), (self.outside / "filler").open("ab", buffering=0) as filler:
            while filler.write(bytes(1 << 16)):
                pass

    def close(self):
        self._holder.communicate()

    def _resize(self, size):
        words = ["mount", "--options-mode=ignore", "-o", f"remount,size={size}", self.folder]
        subprocess.run([*self.enter, *words], check=True)
