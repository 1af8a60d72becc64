"""The entry point of the Python API."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Self, Unpack

from opfarm.api.farm_link import open_link
from opfarm.api.notebook import show_in_notebooks
from opfarm.api.options import PathLike, RunOptions, as_text, local_path, split_run_options
from opfarm.errors import InfrastructureError
from opfarm.scheduling.queue import Each, current_user
from opfarm_protocol.result import Result

if TYPE_CHECKING:
    from opfarm.api.admin import Admin
    from opfarm.api.bundles import Bundles
    from opfarm.api.comparisons import Comparisons
    from opfarm.api.devices import Devices
    from opfarm.api.exports import Exports
    from opfarm.api.jobs import Jobs
    from opfarm.api.sweeps import Schedules, Sweeps
    from opfarm.api.tuning import OnTrial
    from opfarm.api.waiting import OnUpdate
    from opfarm.comparing.tuning_report import Tuning
    from opfarm.diagnostics.findings import CheckResult
    from opfarm.service.control import FarmStatus


def _part(name: str) -> Any:
    """A part of `Farm`, imported on first use, so that a command loads only what it needs."""
    return cached_property(lambda farm: resolve_name(f"opfarm.api.{name}")(farm._link))


class Farm:
    """All that the CLI does. Bad input raises `OpfarmError`; a job that fails is a result with an `error`.

    >>> farm = Farm()
    >>> farm.run("resnet50.onnx", device="rb3").latency_us.median  # doctest: +SKIP
    """

    jobs: "Jobs" = _part("jobs:Jobs")
    devices: "Devices" = _part("devices:Devices")
    bundles: "Bundles" = _part("bundles:Bundles")
    sweeps: "Sweeps" = _part("sweeps:Sweeps")
    schedules: "Schedules" = _part("sweeps:Schedules")
    admin: "Admin" = _part("admin:Admin")
    compare: "Comparisons" = _part("comparisons:Comparisons")
    export: "Exports" = _part("exports:Exports")

    def __init__(
        self, home: PathLike | None = None, *, url: str | None = None, token: str | None = None
    ) -> None:
        """By default the farm at `$OPFARM_URL` with `$OPFARM_TOKEN`, else the one in `$OPFARM_HOME`."""
        self._link = open_link(home, url, token)
        self.url = None if self._link.store else self._link.place
        """The server's address; None for a farm on this machine."""
        show_in_notebooks()

    def run(
        self, model: PathLike, *, on_update: "OnUpdate | None" = None, **options: Unpack[RunOptions]
    ) -> Result:
        """Profile a model, and wait for the result. Ctrl-C cancels the job."""
        return self.jobs.wait_all(
            [self.submit(model, **options)], on_update=on_update, cancel_on_interrupt=True
        )[0]

    def submit(self, model: PathLike, **options: Unpack[RunOptions]) -> Result:
        """Queue a job, and return it at once."""
        return self._submit(model, None, options)[0]

    def submit_each(
        self, model: PathLike, each: Each = "device", **options: Unpack[RunOptions]
    ) -> list[Result]:
        """Queue a job for each device that matches, or for each SoC among them."""
        return self._submit(model, each, options)

    def tune(
        self,
        model: PathLike,
        *,
        on_update: "OnUpdate | None" = None,
        on_trial: "OnTrial | None" = None,
        **options: Unpack[RunOptions],
    ) -> "Tuning":
        """Find the fastest settings whose outputs are right. An option that is given is held fixed.

        `budget_s` is for the whole search. `on_trial` gets each setting as it has run. Ctrl-C cancels.

        >>> farm.tune("model.onnx", device="rb3", budget_s=120).flags  # doctest: +SKIP
        """
        from opfarm.api.tuning import Tuner

        return Tuner(self._link, model, options, on_update).run(on_trial)

    def import_profiles(
        self,
        files: PathLike | Sequence[PathLike],
        *,
        model: str | None = None,
        labels: Mapping[str, object] = {},
    ) -> Result:
        """Make one result of profile files that were made elsewhere. `model` names it."""
        from opfarm.api.importing import import_files

        listed = [files] if isinstance(files, str | os.PathLike) else files
        return import_files(self._link, [*map(local_path, listed)], model, as_text(labels))

    def doctor(self, device: str | None = None, *, report: PathLike | None = None) -> "list[CheckResult]":
        """Check this host, and a device from end to end. `report` is a zip file to write for a bug report."""
        from opfarm.diagnostics.bug_report import bug_report
        from opfarm.diagnostics.doctor import examine
        from opfarm.reports.exports.files import check_writable, write_export

        store = self._link.own_store("Checking a host")
        if report is not None:
            check_writable(report)
        examination = examine(store, device)
        if report is not None:
            write_export(report, bug_report(store, examination))
        return examination.findings

    def status(self) -> "FarmStatus":
        """The workers, and how many devices and jobs are in each state."""
        from opfarm.api.operations.farm import show_status

        return self._link.call(show_status)

    def dashboard(self) -> str:
        """A link that logs in once as this machine's admin. For a farm elsewhere, its login page."""
        from opfarm.access.logins import create_link
        from opfarm.service.records import recorded_url

        if (store := self._link.store) is None:
            return f"{self.url}/login"
        if (server := recorded_url(store.home)) is None:
            raise InfrastructureError(
                "No farm is up on this machine.", "Start one with `opfarm up --detach`."
            )
        return create_link(store, server, current_user())

    def up(
        self,
        *,
        port: int | None = None,
        listen: str = "127.0.0.1",
        tls_cert: PathLike | None = None,
        tls_key: PathLike | None = None,
    ) -> "FarmStatus":
        """Start the farm on this machine in the background, unless it is up."""
        from opfarm.service.control import start_farm
        from opfarm.service.listening import Listening

        pems = (Path(pem).expanduser().absolute() if pem else None for pem in (tls_cert, tls_key))
        start_farm(self._link.own_store("Starting the farm"), Listening(listen, port, *pems))
        return self.status()

    def down(self) -> "FarmStatus":
        """Stop it. Jobs stay queued, and running ones are taken up by the next farm or `jobs.wait`."""
        from opfarm.service.control import stop_farm

        stop_farm(self._link.own_store("Stopping the farm"))
        return self.status()

    def close(self) -> None:
        self._link.close()

    def __repr__(self) -> str:
        return f"Farm({'home' if self._link.store else 'url'}={self._link.place!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _submit(self, model: PathLike, each: Each | None, options: RunOptions) -> list[Result]:
        from opfarm.api.jobs import submit_spec
        from opfarm.scheduling.request import build_spec

        request, ticket = split_run_options(model, each, options)
        return submit_spec(self._link, build_spec(request, self._link.files), ticket)
