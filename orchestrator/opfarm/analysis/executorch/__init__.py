"""Collates ExecuTorch's programs and ETDumps."""
