"""A bundle's own program, run in place of opfarm's runner."""
