"""Real servers and clocks for the tests and benchmarks."""
