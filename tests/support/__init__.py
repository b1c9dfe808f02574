"""What the tests share. The benchmarks use it too, through the link bench/support."""
