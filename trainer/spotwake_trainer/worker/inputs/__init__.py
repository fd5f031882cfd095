"""These modules download a request's remote inputs, in a process of their own."""
