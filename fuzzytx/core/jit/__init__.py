"""Just-in-time compilation of the kernels. Every use of Numba's private interfaces is in this package.

- `compiler`: the `kernel` and `subroutine` decorators, and the disk cache of machine code.
- `intrinsics`: SIMD scatter and gather operations, written in LLVM IR.
"""
