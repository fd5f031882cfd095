# Two Spot sizes. Only the `urgent` queue goes on to on-demand when neither is available.
config:
  azure-native:location: italynorth
  spotwake:target: azure
  spotwake:pools:
    a10: {vmSize: Standard_NV36ads_A10_v5, maxNodes: 2}
    t4: {vmSize: Standard_NC8as_T4_v3, maxNodes: 2}
    ondemand: {vmSize: Standard_NC8as_T4_v3, priority: Regular, scaleDownMode: Delete}
  spotwake:queues:
    batch:
      pools: [a10, t4]
    urgent:
      pools: [a10, t4, ondemand]
      maxParallel: 1
