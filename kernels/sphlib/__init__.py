"""The stages of `sph.py`: plain functions of arrays, written once for NumPy and CuPy.

Each takes the array module as `xp`. The box is periodic, and its edge, its mass and the initial
sound speed are all 1.
"""
