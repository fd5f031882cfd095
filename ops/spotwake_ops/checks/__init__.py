"""These modules examine a platform, or prove that it works."""
