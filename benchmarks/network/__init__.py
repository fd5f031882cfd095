"""A fast stand-in for Blob Storage's data path, and the best that plain requests do against it."""
