"""A stand-in NVIDIA driver for the real pynvml, and applications that work on its GPUs."""
