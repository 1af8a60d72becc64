"""What LiteRT's (TensorFlow Lite's) `benchmark_model` prints: aggregates, and tables of op times."""

import re
from dataclasses import dataclass, field

from opfarm.formats.source import Source
from opfarm.runtimes.litert.delegation import Delegation

SIGN = re.compile(
    r"Running benchmark for at least|[Ii]nference timings in us:|Profiling Info for (Regular )?Benchmark"
)
MAX_ROWS = 200_000

_NUMBER = r"[0-9]{1,18}(?:\.[0-9]{1,18})?(?:e[-+][0-9]{1,2})?"
_LOGCAT = re.compile(
    r"(?:[-0-9]{5,10} [:.0-9]{8,15} +(?:[0-9]+ +[0-9]+ )?)?[VDIWEF][ /]([\w.-]+) *(?:\( *[0-9]+\))?: ?"
)
_LEVEL = re.compile(r"\s*(?:INFO|VERBOSE|WARN|WARNING|ERROR): (?:\[[\w.]+:[0-9]+\] )?")
_SETTINGS = {
    "model": re.compile(r"(?:Graph: \[|Loaded model )(.+?)\]?$"),
    "threads": re.compile(r"(?:Num threads|#threads used for CPU inference): \[([1-9][0-9]{0,3})\]"),
    "profiling": re.compile(r"Enable op profiling: \[(1)\]"),
    "init_ms": re.compile(rf"Initialized session in ({_NUMBER})ms"),
    "peak_mb": re.compile(rf"Overall peak memory footprint \(MB\) via periodic monitoring: ({_NUMBER})$"),
}
_SUMMARY = re.compile(r"(?:Average i|I)nference timings in us: (.*)")
_SUMMARY_FIELD = re.compile(rf"([A-Za-z][a-z ()]{{0,30}}): ({_NUMBER})(?:,|$)")
_STATISTIC = re.compile(rf"([a-z0-9]{{1,10}})=({_NUMBER})(?= |\(|$)")
_TITLE = re.compile(r"={5,200} ([A-Za-z ]{1,60}) ={5,200}")
_SUBGRAPH = re.compile(r"(?:Subgraph \(index: ([0-9]{1,9})|Primary graph).{0,1000} profile:")
_NODE_COUNT = re.compile(r"Number of nodes executed: ([0-9]{1,9})")
_CSV_HEADER = re.compile(r"node type(, ?)(?:start\1)?first\1avg_ms\1%\1cdf%\1mem KB\1times called\1name")
_GAP = r"(?:,\s{0,40}|\s{1,40})"
# A type may hold spaces and commas, so a row is read outwards from its two percentages.
_ROW_MIDDLE = re.compile(
    rf"[\s,](?:{_NUMBER}%|-?nan%){_GAP}(?:{_NUMBER}%|-?nan%){_GAP}-?{_NUMBER}{_GAP}([0-9]{{1,9}}){_GAP}"
)
_NAME = re.compile(r"(.*):([0-9]{1,9})")


@dataclass(frozen=True)
class BenchmarkRow:
    type: str
    name: str
    index: int | None
    mean_us: float
    """Of one call."""
    calls: int


@dataclass
class BenchmarkTable:
    """A "Run Order" table. The others repeat its rows."""

    at_load: bool
    subgraph: int
    in_delegate: bool
    rows: list[BenchmarkRow] = field(default_factory=list)
    whole: bool = False


@dataclass
class Benchmark:
    settings: dict[str, str] = field(default_factory=dict)
    delegation: Delegation = field(default_factory=Delegation)
    runs: list[dict[str, float]] = field(default_factory=list)
    """`count`, `first`, `min`, `avg` and so on, in µs: of the warm-up, then of the timed runs."""
    summary: dict[str, float] = field(default_factory=dict)
    tables: list[BenchmarkTable] = field(default_factory=list)
    calls_are_totals: bool = False
    """LiteRT's own tables count calls over all runs, where TensorFlow Lite's count them per run."""


def read_benchmark(source: Source) -> Benchmark:
    reader = _Reader(source)
    for number, line in enumerate(source.lines(), 1):
        if text := _message(line.replace("\u00a0", " ")):
            reader.read(text, number)
    return reader.benchmark


def _message(line: str) -> str:
    if logged := _LOGCAT.match(line):
        if not re.search("(?i)tflite|litert|benchmark", logged[1]):
            return ""
        line = line[logged.end() :]
    if level := _LEVEL.match(line):
        line = line[level.end() :]
    return line.strip()


class _Reader:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.benchmark = Benchmark()
        self.section = BenchmarkTable(at_load=False, subgraph=0, in_delegate=False)
        self.table: BenchmarkTable | None = None
        self.time_columns = 0
        self.separator: str | None = None
        """Between the cells of a CSV. A printed table has none."""
        self.rows = 0

    def read(self, text: str, number: int) -> None:
        if "avg_ms" in text.lower() and "first" in text.lower() and not self.source.ends_mid_line:
            self._check_csv_header(text, number)
        if title := _TITLE.fullmatch(text):
            self._open_table(title[1])
        elif self.table is not None:
            self._read_table_line(self.table, text, number)
        elif text.startswith("count=") or _SUMMARY.match(text):
            self._read_timings(text)
        elif (count := _NODE_COUNT.fullmatch(text)) and self.benchmark.tables:
            last = self.benchmark.tables[-1]
            last.whole &= self.source.ends_mid_line or len(last.rows) >= int(count[1])
        elif "Profiling Info for" in text:
            self.section = BenchmarkTable(at_load="Initialization" in text, subgraph=0, in_delegate=False)
        elif graph := _SUBGRAPH.fullmatch(text):
            self.section.subgraph = int(graph[1] or 0)
        elif text == "Delegate internal:":
            self.section.in_delegate = True
        elif not self.source.ends_mid_line:
            self.benchmark.delegation.read(text)
            for name, pattern in _SETTINGS.items():
                if found := pattern.match(text):
                    self.benchmark.settings.setdefault(name, found[1])

    def _check_csv_header(self, text: str, number: int) -> None:
        """Types hold commas and are not quoted, so a spreadsheet shifts their rows' cells."""
        if not _CSV_HEADER.fullmatch(text):
            raise self.source.error(
                f"has other columns or separators than benchmark_model writes, at line {number}",
                "Give the CSV as benchmark_model wrote it, not as a spreadsheet saved it.",
            )

    def _open_table(self, title: str) -> None:
        if self.table is not None:
            self.table.whole = True
        self.table = None
        if title == "Run Order":
            self.table = BenchmarkTable(self.section.at_load, self.section.subgraph, self.section.in_delegate)
            self.time_columns = 0
            tables = self.benchmark.tables
            if tables and _place(self.table) <= _place(tables[-1]):
                raise self._several()
            tables.append(self.table)

    def _read_table_line(self, table: BenchmarkTable, text: str, number: int) -> None:
        if header := re.match(r"\[?node type\b(, ?)?", text):
            self.separator = header[1]
            self.time_columns = 3 if "start" in text else 2
        elif "%" in text and not self.source.ends_mid_line:
            row = _row(text, self.time_columns, self.separator)
            if row is None:
                raise self.source.error(f"has a row that cannot be read at line {number}: {text[:60]!r}")
            self.benchmark.calls_are_totals |= row.name in ("[Builtin]", "[Delegate]")
            table.rows.append(row)
            self.rows += 1
            if self.rows > MAX_ROWS:
                raise self.source.error(f"has more than the limit of {MAX_ROWS:,} ops")

    def _read_timings(self, text: str) -> None:
        benchmark = self.benchmark
        if benchmark.summary or (len(benchmark.runs) == 2 and text.startswith("count=")):
            raise self._several()
        if summary := _SUMMARY.match(text):
            # The last number of a file that ends without a line break may have lost digits.
            fields = summary[1].rpartition(",")[0] if self.source.ends_mid_line else summary[1]
            benchmark.summary = {name: float(value) for name, value in _SUMMARY_FIELD.findall(fields)}
        else:
            fields = text.rpartition(" ")[0] if self.source.ends_mid_line else text
            benchmark.runs.append({name: float(value) for name, value in _STATISTIC.findall(fields)})

    def _several(self) -> Exception:
        return self.source.error("holds more than one benchmark", "Split it, and import each part by itself.")


def _place(table: BenchmarkTable) -> tuple[bool, bool, int]:
    """One benchmark prints its tables in this order."""
    return not table.at_load, table.in_delegate, table.subgraph


def _row(text: str, time_columns: int, separator: str | None) -> BenchmarkRow | None:
    middle = _ROW_MIDDLE.search(text, 0, 1000)
    if not (middle and time_columns):
        return None
    cells = text[: middle.start()].rstrip(", ").rsplit(separator, time_columns)
    kind, *times = (cell.strip(", \t") for cell in cells)
    if len(times) != time_columns or not re.fullmatch(_NUMBER, times[-1]):
        return None
    name = text[middle.end() :]
    if separator:
        # The CSV has a tab for each comma of a name.
        name = name.replace("\t", ",")
    numbered = _NAME.fullmatch(name)
    name, index = (numbered[1], int(numbered[2])) if numbered else (name, None)
    return BenchmarkRow(kind, name, index, round(float(times[-1]) * 1000, 3), int(middle[1]))
