"""Statistics, comparisons and regressions. No I/O, and nothing of any one runtime."""
