"""Readers that several parts share: flatbuffers, spreadsheets, YAML, and files as people keep them."""
