"""Every option of a job, declared once. Flags, sweep keys, the form, HTTP and pairing derive from this.

`opfarm --help` reads it, so it imports only the standard library, and generates few methods.
"""

# ruff: noqa: RUF009 (it cannot tell that `_option` returns a `field`)

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, get_args

Level = Literal["off", "basic", "detailed", "optrace"]
RunnerKind = Literal["python", "native"]

USUAL_TIMEOUT_S = 1800
LONGEST_S = 10**7
USUAL_PROMPT, USUAL_DECODE = 128, 32
_MOST_TOKENS = 2**20


@dataclass(eq=False, repr=False)
class Domain:
    """The values that an option takes. Its `form` says how they are typed in a flag, a file or a page."""

    form: Literal["whole", "seconds", "celsius", "percent", "switch", "word", "text"]
    wanted: str
    allows: Callable[[Any], object]
    choices: tuple[str, ...] = ()
    most_pairs: int = 0
    """If set, the option maps up to so many names to such values."""

    def refusal(self, name: str, value: object) -> tuple[str, str] | None:
        """A message and a hint, unless the value is within the limits."""
        if not self.most_pairs:
            shown = repr(value) if len(repr(value)) <= 60 else f"{repr(value)[:60]}…"
            return None if self.allows(value) else (f"{name} cannot be {shown}.", f"Give {self.wanted}.")
        if not isinstance(value, Mapping) or not all(map(_TEXT.allows, value)):
            return f"{name} must map names to values.", f"As each name, give {_TEXT.wanted}."
        if len(value) > self.most_pairs:
            return f"{name} cannot have {len(value):,} entries.", f"Give at most {self.most_pairs:,}."
        each = replace(self, most_pairs=0)
        return next(filter(None, (each.refusal(f"{name}.{k[:60]}", v) for k, v in value.items())), None)


def _whole(least: int, most: int) -> Domain:
    wanted = f"a whole number from {least} to {most:,}"
    return Domain("whole", wanted, lambda value: isinstance(value, int) and least <= value <= most)


def _seconds(most: int, *, zero: bool = False) -> Domain:
    wanted = f"seconds {'from 0' if zero else 'above 0 and up'} to {most:,}"
    return Domain("seconds", wanted, lambda s: isinstance(s, float) and 0 <= s <= most and (zero or s > 0))


def _one_of(literal: object) -> Domain:
    choices = get_args(literal)
    return Domain("word", f"one of {', '.join(choices)}", choices.__contains__, choices)


_SWITCH = Domain("switch", "true or false", lambda value: isinstance(value, bool))
_TEXT = Domain("text", "text of at most 4,096 characters", lambda t: isinstance(t, str) and len(t) <= 4096)
_PERCENT = Domain(
    "percent", "a fraction between 0 and 1 (100%)", lambda p: isinstance(p, float) and 0 < p < 1
)
_CELSIUS = Domain("celsius", "degrees above 0 and below 150", lambda c: isinstance(c, float) and 0 < c < 150)
_CLUSTER = Domain(
    "word",
    "little, big, prime or a cluster's number",
    lambda name: isinstance(name, str) and re.fullmatch(r"little|big|prime|[0-9]{1,3}", name),
)
LABELS = replace(_TEXT, most_pairs=100)


@dataclass(eq=False, repr=False)
class JobOption:
    domain: Domain
    help: str
    measured: bool = False
    """It changes what is measured, not just how well: so it may vary, and each value has its own history."""
    scope: Literal["side", "runtime", "device", "pair"] = "side"
    """What it belongs to in a comparison. One value of the `device` or of the `pair` rules both sides.

    A model file takes the values of the stored job that it is compared with, except those of the `pair`,
    and those of a `runtime` that is not its own.
    """
    metavar: str | None = None
    name: str = ""
    """In Python and JSON. This and the rest are filled in from the option's field in `JobOptions`."""
    type: Any = None
    default: Any = None

    @property
    def key(self) -> str:
        """In a sweep file, in `--vary` and as a flag: without its unit, and singular."""
        return self.name.removesuffix("s") if self.domain.most_pairs else re.sub(r"_[sc]$", "", self.name)

    def refusal(self, value: object) -> tuple[str, str] | None:
        return None if value is None else self.domain.refusal(self.name, value)


def _option(domain: Domain, text: str, default: object = None, **traits: Any) -> Any:
    metadata = {"option": JobOption(domain, text, default={} if domain.most_pairs else default, **traits)}
    if domain.most_pairs:
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True, kw_only=True, init=False, eq=False, repr=False)
class JobOptions:
    """None leaves the choice to opfarm."""

    runtime: str | None = _option(
        _TEXT, "What runs the model. Default: from the file.", measured=True, scope="runtime"
    )
    backend: str | None = _option(
        _TEXT,
        "cpu, xnnpack, qnn-htp, qnn-gpu, qnn-dsp, gpu, … Default: from the file.",
        measured=True,
        scope="runtime",
    )
    level: Level = _option(_one_of(Level), "How deep the profiled pass goes.", "detailed")
    bundle: str | None = _option(
        _TEXT,
        "Which runtime libraries. Default: chosen for the device.",
        measured=True,
        scope="runtime",
        metavar="NAME|system",
    )
    runner: RunnerKind | None = _option(
        _one_of(RunnerKind), "Default: chosen for the device.", measured=True, scope="runtime"
    )
    iterations: int | None = _option(
        _whole(1, 10**9), "Timed inferences in each round. Default: by a time budget."
    )
    warmup: int | None = _option(
        _whole(0, 10**9), "Untimed inferences after the first. Default: until steady."
    )
    rounds: int | None = _option(
        _whole(1, 1000),
        "Fresh processes to time it in. Default: until --precision or --budget.",
        scope="pair",
    )
    precision: float | None = _option(
        _PERCENT,
        "Add rounds until the interval is this tight. Default: 2%, or 1% when comparing.",
        scope="pair",
    )
    budget_s: float | None = _option(
        _seconds(LONGEST_S, zero=True),
        "Add rounds for at most this long. Default: 5, or 30 when comparing; more for a slow model.",
        scope="pair",
    )
    max_wait_s: float | None = _option(
        _seconds(LONGEST_S, zero=True),
        "The longest to wait for the device to be cool, charged and idle. 0: never wait.",
        scope="pair",
    )
    max_temperature_c: float | None = _option(
        _CELSIUS, "Start a round only below this. Default: 70.", scope="pair"
    )
    cluster: str | None = _option(
        _CLUSTER, "Pin the runner to a CPU cluster.", measured=True, metavar="little|big|prime|N"
    )
    hold_clocks: bool = _option(
        _SWITCH, "Hold the CPU clocks during each round, where allowed.", False, measured=True, scope="device"
    )
    sustained_s: float | None = _option(
        _seconds(3600),
        "Then run without a break, and show latency and temperature over time.",
        measured=True,
        scope="pair",
    )
    timeout_s: float | None = _option(
        _seconds(LONGEST_S), f"For each attempt, queueing excluded. Default: {USUAL_TIMEOUT_S}.", scope="pair"
    )
    threads: int | None = _option(_whole(1, 1024), "Default: the runtime's own.", measured=True)
    dims: dict[str, int] = _option(
        replace(_whole(0, 2**31), most_pairs=10_000),
        "Fix a dynamic dimension. Default: 1.",
        measured=True,
        metavar="NAME=N",
    )
    seed: int = _option(_whole(0, 2**63 - 1), "Seeds the generated inputs.", 0)
    options: dict[str, str] = _option(
        replace(_TEXT, most_pairs=100),
        "An option of the runtime, its session or its provider.",
        measured=True,
        metavar="KEY=VALUE",
    )
    fail_on_fallback: bool = _option(_SWITCH, "Fail if any op falls off the backend.", False)
    check_outputs: bool = _option(_SWITCH, "Compare the outputs with the CPU's. Default: on.", True)
    layers: bool = _option(_SWITCH, "Also read every layer's output, and name those that add error.", False)
    prompt: int | None = _option(
        _whole(1, _MOST_TOKENS),
        f"Tokens that a language model prefills. Default: {USUAL_PROMPT}.",
        measured=True,
    )
    decode: int | None = _option(
        _whole(1, _MOST_TOKENS), f"Decode steps after the prompt. Default: {USUAL_DECODE}.", measured=True
    )
    depth: int | None = _option(
        _whole(0, _MOST_TOKENS), "Tokens already in the cache before the prompt. Default: 0.", measured=True
    )


JOB_OPTIONS: dict[str, JobOption] = {
    each.name: replace(each.metadata["option"], name=each.name, type=each.type) for each in fields(JobOptions)
}
VARYING = {
    each.key: each
    for each in JOB_OPTIONS.values()
    if each.measured and each.scope in ("side", "runtime") and not each.domain.most_pairs
}
"""The single values in which the two sides of a comparison may be asked to differ, by key."""
