"""The stages of `sph.py`: plain functions of arrays, which take NumPy or CuPy as `xp`.

The hot loops exist twice with one interface: in `cpu.py` for NumPy, and as CUDA behind `gpu.py`.
"""
