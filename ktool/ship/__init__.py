"""Taking entries from one store to another: merging, bundles and remotes."""
