"""Side-by-side measurements. Run `make bench`, or `python -m benchmarks NAME…`."""
