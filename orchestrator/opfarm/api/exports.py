"""`farm.export`: what `opfarm export` does."""

from pathlib import Path

from opfarm.analysis.comparison.model import Comparison
from opfarm.analysis.comparison.table import SideTable
from opfarm.api.farm_link import FarmLink
from opfarm.api.jobs import JobRef, Jobs
from opfarm.api.options import PathLike


class Exports:
    def __init__(self, link: FarmLink) -> None:
        self._jobs = Jobs(link)

    def __call__(
        self, job: JobRef | Comparison | SideTable, file: PathLike, *, format: str | None = None
    ) -> Path:
        """Write a job or a comparison to a file, whose name tells the format unless that is given.

        The formats are `perfetto`, `html`, `csv` and `json`, and for a comparison `markdown`.

        >>> farm.export(result, "resnet.trace.json")  # doctest: +SKIP
        """
        from opfarm.reports.exports import comparison_format_of, format_of
        from opfarm.reports.exports.files import write_export

        by_name = comparison_format_of if isinstance(job, Comparison | SideTable) else format_of
        return write_export(file, self.render(job, format or by_name(Path(file).name)))

    def render(self, job: JobRef | Comparison | SideTable, format: str) -> bytes:
        """The file's content. A comparison has no `perfetto`."""
        from opfarm.reports.exports import export_comparison, export_result

        if isinstance(job, Comparison | SideTable):
            return export_comparison(job, format)
        return export_result(self._jobs.show(job), format)

    def schema(self) -> str:
        """The JSON Schema of a job's `json` export."""
        from opfarm.reports.exports import result_schema

        return result_schema()
