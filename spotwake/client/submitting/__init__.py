"""These modules check a request, upload its files and queue its runs."""
