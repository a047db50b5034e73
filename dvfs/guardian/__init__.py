"""The only writer to the hardware: it locks, journals, sets and restores."""
