"""What the terminal and the pages say of a language model's generation."""

from collections.abc import Callable

from opfarm.reports.text import counted
from opfarm.units import format_bytes, format_us
from opfarm_protocol.result import Estimate, Generation

_IDS_SHOWN = 12


def format_rate(tokens_per_s: float) -> str:
    return f"{tokens_per_s:,.{0 if tokens_per_s >= 1000 else 1 if tokens_per_s >= 10 else 2}f} tokens/s"


def steps_per_s(step_us: float) -> float | None:
    return 1e6 / step_us if step_us else None


def generation_figures(generation: Generation) -> dict[str, list[str]]:
    """By label, the phrases that tell a figure. The first phrase holds the figure itself."""
    prompt, steps, depth = generation.prompt_tokens, generation.decode_tokens, generation.depth
    of_prefill = prompt and counted(prompt, "token") + (f" at depth {depth:,}" if depth else "")
    return {
        "First token": _phrases(generation.first_token_us, format_us),
        "Prefill": _phrases(generation.prefill_tokens_per_s, format_rate, of_prefill),
        "Decode": _phrases(generation.decode_tokens_per_s, format_rate, steps and counted(steps, "step")),
    }


def cache_and_ids(generation: Generation) -> dict[str, list[str]]:
    tokens, size = generation.tokens, generation.cache_bytes
    shown = " ".join(map(str, tokens[:_IDS_SHOWN])) + " …" * (len(tokens) > _IDS_SHOWN)
    return {
        "Cache": [format_bytes(size)] if size else [],
        "Generated": [counted(len(tokens), "id"), shown] if tokens else [],
    }


def generation_speed(generation: Generation) -> str:
    """Empty if it has no figure."""
    decode, prefill = generation.decode_tokens_per_s, generation.prefill_tokens_per_s
    first_us = generation.first_token_us
    phrases = (
        f"{format_rate(decode.median)} in decode" if decode else None,
        f"{format_rate(prefill.median)} in prefill" if prefill else None,
        f"{format_us(first_us.median)} to the first token" if first_us else None,
    )
    return ", ".join(filter(None, phrases))


def _phrases(
    figure: Estimate | None, shown: Callable[[float], str], about: str | int | None = None
) -> list[str]:
    if figure is None:
        return []
    phrases = [shown(figure.median)]
    if figure.ci95:
        low, high = map(shown, figure.ci95)
        phrases.append(f"95% interval {low.removesuffix(' tokens/s')} to {high.removesuffix(' tokens/s')}")
    return [*phrases, str(about)] if about else phrases
