"""Drivers of the outside programs that the real lane runs."""
