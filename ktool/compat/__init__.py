"""Every use of a private Triton or torch name, and every difference between their versions."""
