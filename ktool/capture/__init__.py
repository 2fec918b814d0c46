"""From a program to launches: by running it with no GPU, or from a recording of a real run."""
