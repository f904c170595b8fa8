"""Datasets at rest: their schema, and how they are written, read and selected."""
