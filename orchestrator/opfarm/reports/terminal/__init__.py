"""Results, comparisons and the farm at a terminal."""
