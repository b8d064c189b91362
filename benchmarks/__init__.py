"""Side-by-side measurements. `make bench` runs them all, and prints the tables in docs/benchmarks.md."""
