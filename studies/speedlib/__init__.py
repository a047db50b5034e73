"""The parts of studies/speed.py."""
