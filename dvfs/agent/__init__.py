"""The process beside the application: it records, and applies a schedule."""
