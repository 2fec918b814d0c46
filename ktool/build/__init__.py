"""From launches to binaries: planners find the variants, and a pool of compilers builds them."""
