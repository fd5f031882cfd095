"""These stand-ins run pods: the kubelet, and a container's image and volumes."""
