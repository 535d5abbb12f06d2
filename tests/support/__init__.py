"""Real brokers, databases and service processes for the tests and the benchmarks."""
