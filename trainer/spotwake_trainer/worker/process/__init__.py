"""These modules run and watch the child processes of an attempt's stages."""
