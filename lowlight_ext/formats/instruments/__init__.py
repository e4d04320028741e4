"""Formats that are only read, each through its own library of the extra `formats`."""
