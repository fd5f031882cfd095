"""What Kubernetes needs to start a worker for each request."""
