"""Profiles made elsewhere become a result."""
