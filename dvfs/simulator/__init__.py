"""A parametric GPU in virtual time. For demonstration and tests, never evidence of a saving."""
