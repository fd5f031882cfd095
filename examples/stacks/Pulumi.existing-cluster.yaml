# Adds a GPU pool and a queue to a cluster that someone else owns. See docs/environments.md.
config:
  azure-native:location: italynorth
  spotwake:target: azure
  spotwake:existingCluster: {name: local-aks-test, resourceGroup: local-rg}
  spotwake:pools:
    gpupool:
      vmSize: Standard_NC8as_T4_v3
      maxNodes: 1
  spotwake:queues:
    training-requests:
      pools: [gpupool]
