"""These training scripts ship with spotwake."""
