"""What the workloads share: the choice of NumPy or CuPy, and the launch of CUDA kernels."""
