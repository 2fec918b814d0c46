"""From a stored or failed variant to a script that needs only torch and Triton. This imports neither."""
