"""The parts of `messages.py`. Each function is collective: all ranks call it together."""
