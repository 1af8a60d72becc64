"""`farm.export`: what `opfarm export` does."""

from pathlib import Path

from opfarm.analysis.comparison.model import Comparison
from opfarm.api.farm_link import FarmLink
from opfarm.api.jobs import JobRef, Jobs
from opfarm.api.options import PathLike


class Exports:
    def __init__(self, link: FarmLink) -> None:
        self._jobs = Jobs(link)

    def __call__(self, job: JobRef | Comparison, file: PathLike, *, format: str | None = None) -> Path:
        """Write a job or a comparison to a file, whose name tells the format unless that is given.

        The formats are `perfetto`, `html`, `csv` and `json`.

        >>> farm.export(result, "resnet.trace.json")  # doctest: +SKIP
        """
        from opfarm.reports.exports import format_of
        from opfarm.reports.exports.files import write_export

        return write_export(file, self.render(job, format or format_of(Path(file).name)))

    def render(self, job: JobRef | Comparison, format: str) -> bytes:
        """The file's content. A comparison has only `html` and `json`."""
        from opfarm.reports.exports import export_comparison, export_result

        if isinstance(job, Comparison):
            return export_comparison(job, format)
        return export_result(self._jobs.show(job), format)

    def schema(self) -> str:
        """The JSON Schema of a job's `json` export."""
        from opfarm.reports.exports import result_schema

        return result_schema()
