"""Collates LiteRT's profiles."""
