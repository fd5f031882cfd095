"""These stand-ins play what AKS runs: nodes, the cluster autoscaler and KEDA."""
