"""From traces to time and energy per function and setting. Pure functions of data."""
