"""The benchmarks. `ci/bench` sets them up and starts them."""
