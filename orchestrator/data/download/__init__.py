"""Getting the benchmarks: `catalogue` says what, `transfer` and `unpacking` do it, `fetching` joins them."""
