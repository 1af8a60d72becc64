"""B against A: the ratio, the verdict, and the ops and settings behind it."""
