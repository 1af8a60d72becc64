"""The `>>,` lines that ExecuTorch's XNNPACK delegate logs when built with ENABLE_XNNPACK_PROFILING.

Each run of each partition writes a block: a line per op with its time and running mean, then the sum of the
means. Nothing names the partition or the inference, so the means must tell which block continues which.
"""

import re
from dataclasses import dataclass, field
from itertools import islice

from opfarm.formats.source import Source

MARK = re.compile(r">>, (?:Total Time, \d|[^\n]{1,200}, \d+ \(\d)")
MAX_OP_LINES = 2_000_000

_NUMBER = r"\d{1,15}(?:\.\d{1,9})?"
# Early releases log only the means, once.
_LINE = re.compile(rf">>, (?P<name>.{{1,200}}), (?P<time>{_NUMBER})(?: \((?P<mean>{_NUMBER})\))?\s*$")
# logcat's brief and time formats, its default, and Android Studio's.
_PID = re.compile(r"ExecuTorch\(\s*(\d+)\)|\d\d:\d\d\.\d+\s+(\d+)[\s-]+\d+\s")
_CLOCK = re.compile(r"(\d\d:\d\d:\d\d\.\d{6}) executorch:")
_LONGEST_LINE = 1000
_PERIODS_TRIED = 64


@dataclass
class LoggedPartition:
    names: list[str] = field(default_factory=list)
    times_us: list[float] = field(default_factory=list)
    means_us: list[float] = field(default_factory=list)
    whole: bool = False
    """Its means add up to its total, so no line of it was lost."""

    @property
    def first_run(self) -> bool:
        return all(map(_close, self.times_us, self.means_us))

    def continues(self, earlier: "LoggedPartition") -> bool:
        """Whether some count of runs turns the earlier means into these."""
        if self.names != earlier.names:
            return False
        steps = list(zip(earlier.means_us, self.times_us, self.means_us, strict=True))
        before, time, after = max(steps, key=lambda step: abs(step[1] - step[0]))
        if after == before:
            return all(_close(before, after) for before, _, after in steps)
        runs = round((time - before) / (after - before))
        return runs > 1 and all(
            _close(before + (time - before) / runs, after) for before, time, after in steps
        )


@dataclass(frozen=True)
class XnnpackLog:
    inferences: list[list[LoggedPartition]]
    """Each holds a block per partition."""
    incomplete: bool
    """Some lines belong to no whole inference."""
    processes: int


def read_xnnpack_log(source: Source) -> XnnpackLog:
    """Of several processes in one log, the last that wrote a whole block is read."""
    processes = [blocks for blocks in _processes(source) if any(block.whole for block in blocks)]
    if not processes:
        raise source.error(
            "holds no whole block of XNNPACK's `>>,` lines", "Keep the log up to `Total Time`."
        )
    blocks = processes[-1]
    period = _partition_count(blocks)
    inferences = _inferences(blocks, period) if period else []
    if not inferences:
        raise source.error(
            "holds XNNPACK `>>,` lines that form no series of whole inferences: lines were lost, "
            "or several models wrote to it",
            "Log one model at a time, with a larger buffer (adb logcat -G 16M), or import an ETDump.",
        )
    return XnnpackLog(inferences, sum(map(len, inferences)) < len(blocks), len(processes))


def _close(first: float, second: float) -> bool:
    """Means are single-precision, printed to six places."""
    return abs(first - second) <= 2e-6 + 4e-7 * max(first, second)


def _processes(source: Source) -> list[list[LoggedPartition]]:
    """A process is told by logcat's pid, or by ExecuTorch's clock, which starts again with each."""
    by_process: dict[tuple[str, int], list[LoggedPartition]] = {}
    ended: set[tuple[str, int]] = set()
    clock, restarts, count = "", 0, 0
    for line in source.lines():
        if ">>, " not in line or len(line) > _LONGEST_LINE:
            continue
        if (count := count + 1) > MAX_OP_LINES:
            raise source.error(f"holds more than {MAX_OP_LINES:,} `>>,` lines", "Profile fewer inferences.")
        if stamp := _CLOCK.search(line):
            restarts, clock = restarts + (stamp[1] < clock), stamp[1]
        pid = _PID.search(line)
        process = (pid[1] or pid[2] if pid else "", restarts)
        if process not in by_process or process in ended:
            by_process.setdefault(process, []).append(LoggedPartition())
            ended.discard(process)
        if (found := _LINE.search(line)) and _add_line(by_process[process][-1], found):
            ended.add(process)
    return list(by_process.values())


def _add_line(block: LoggedPartition, line: re.Match[str]) -> bool:
    """Whether it ends the block."""
    time = float(line["time"])
    if line["name"] == "Total Time":
        rounding = (len(block.names) + 1) * (1e-6 + 1.2e-7 * time)
        block.whole = abs(sum(block.means_us) - time) <= rounding
        return True
    block.names.append(line["name"])
    block.times_us.append(time)
    block.means_us.append(float(line["mean"] or time))
    return False


def _partition_count(blocks: list[LoggedPartition]) -> int | None:
    """The least distance at which every whole block continues the one before it."""
    whole = [index for index, block in enumerate(blocks) if block.whole]
    distances = (index - whole[0] for index in whole[1:] if blocks[index].continues(blocks[whole[0]]))
    for period in islice(distances, _PERIODS_TRIED):
        if _repeats(blocks, period):
            return None if _holds_a_rerun(blocks[whole[0] :][:period]) else period
    return None if _holds_a_rerun(blocks) else len(blocks)


def _repeats(blocks: list[LoggedPartition], period: int) -> bool:
    pairs = zip(blocks, islice(blocks, period, None), strict=False)
    return all(later.continues(earlier) for earlier, later in pairs if earlier.whole and later.whole)


def _holds_a_rerun(blocks: list[LoggedPartition]) -> bool:
    """One inference runs no partition twice."""
    latest: dict[tuple[str, ...], LoggedPartition] = {}
    for block in filter(lambda block: block.whole, blocks):
        earlier = latest.get(tuple(block.names))
        if earlier and not block.first_run and block.continues(earlier):
            return True
        latest[tuple(block.names)] = block
    return False


def _inferences(blocks: list[LoggedPartition], period: int) -> list[list[LoggedPartition]]:
    """A log that lost its start, as logcat's ring does, is taken to end where an inference ended."""
    from_start = all(block.first_run for block in blocks[:period]) and blocks[0].whole
    start = 0 if from_start else len(blocks) % period
    groups = (blocks[index : index + period] for index in range(start, len(blocks) - period + 1, period))
    return [group for group in groups if all(block.whole for block in group)]
