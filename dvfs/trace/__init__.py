"""The record of a launch on disk: the one source of truth for every result."""
