"""The store: plain, verified files that hold binaries, verdicts and winners. Its format is in docs/store.md."""
