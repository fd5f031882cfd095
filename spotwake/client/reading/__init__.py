"""These modules read a request from the file and the options that a user has written."""
