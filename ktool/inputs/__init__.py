"""What users write (manifests, flags, expressions), turned into launches."""
