"""ExecuTorch: `.pte` programs, through a native runner."""
