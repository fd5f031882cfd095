"""The commands that examine a platform or prove that it works."""
