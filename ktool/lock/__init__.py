"""`ktool.lock`: winners as text, for review and for builds with no GPU. Its format is in docs/lock-file.md."""
