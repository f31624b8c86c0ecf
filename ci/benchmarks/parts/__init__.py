"""One module for each part. Its `run(bench)` prints tables, and its docstring is their caption."""
