"""ktool beside its peers. `make bench` runs them all; docs/performance.md has the method and the figures."""
