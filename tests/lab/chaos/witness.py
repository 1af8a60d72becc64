"""A device's own record of its runners, kept under a lock that opfarm knows nothing of."""

from collections import Counter
from contextlib import contextmanager

# It starts in each runner's place. Naming a descriptor makes mksh pass it on.
SCRIPT = """#!/bin/sh
home=${PWD%/work/attempts/*}
exec 5>>"$home/witness.lock"
flock -n 5 5>&5 || echo "overlap $PWD" >>"$home/witness.log"
echo "start $PWD" >>"$home/witness.log"
[ ! -e "$home/hold" ] || echo "$PWD" >"$home/held"
while [ -e "$home/hold" ]; do sleep 0.1 5>&-; done
exec "$home/runner" "$@" 5>&5 9>&9
"""


class Witness:
    def __init__(self, device, runner: bytes):
        device.shell("cat > runner && chmod +x runner && : > witness.log", runner)
        self._home = device.folder / device.home.lstrip("/")

    @contextmanager
    def holding(self):
        """Runners that start now wait. Yields a function that gives the attempt of one that does."""
        held = self._home / "held"
        held.write_text("")
        (self._home / "hold").touch()
        try:
            yield lambda: held.read_text().partition("/attempts/")[2].partition("/")[0]
        finally:
            self.release()

    def release(self):
        (self._home / "hold").unlink(missing_ok=True)

    def record(self):
        return (self._home / "witness.log").read_text().splitlines()

    def violations(self):
        """Two runners at once, or one round started twice."""
        counts = Counter(self.record()).items()
        return [f"{line} ×{count}" for line, count in counts if count > 1 or line.startswith("overlap")]
