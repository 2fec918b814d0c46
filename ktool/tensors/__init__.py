"""Tensors that a manifest or a trace describes, and the memory that a worker gives them."""
