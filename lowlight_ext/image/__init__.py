"""Axes and their roles, sources, ranges, missing pixels and casting."""
