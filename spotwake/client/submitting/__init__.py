"""These modules read a request, upload its files and queue its runs."""
