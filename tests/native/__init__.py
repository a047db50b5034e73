"""C, C++ and Fortran programs for the native library's tests."""
