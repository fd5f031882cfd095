"""The child processes that run an attempt's stages."""
