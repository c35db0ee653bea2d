"""Cells that are a shape and its parts. Each part is a column of its own between reading and writing."""
