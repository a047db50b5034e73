"""Decide what to try next, and launch the application for it."""
