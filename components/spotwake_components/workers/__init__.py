"""These modules declare what Kubernetes needs to start a worker for each request."""
