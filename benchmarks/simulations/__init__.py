"""Simulation tests: each claim of a report, measured on generated data whose truth is known.

A module of this package lists its claims in `CLAIMS`. The tests check each on a few seeds, and
`python -m benchmarks.simulations [PATTERN] [--seeds N]` prints the rates over hundreds.
"""
