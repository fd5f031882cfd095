"""Stand-ins for what AKS runs: nodes, the cluster autoscaler and KEDA."""
