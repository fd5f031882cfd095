# The sandbox: `spotwake-sandbox up`. Its passphrase is public, so keep real secrets out of this file.
encryptionsalt: v1:bk6a/TnhW80=:v1:HprgrtPCVn0qQA9D:E7polruBGE+k8YGV4ONlmeR5Y/YSIQ==
config:
  # A dead end on this machine, should the real provider ever be given this stack.
  azure-native:metadataHost: localhost:1
  azure-native:disableInstanceDiscovery: "true"
  azure-native:subscriptionId: 00000000-0000-0000-0000-000000000000
  azure-native:tenantId: 00000000-0000-0000-0000-000000000000
  azure-native:clientId: spotwake
  azure-native:clientSecret: placeholder
  azure-native:location: italynorth
  spotwake:target: sandbox
  # `pulumi destroy` deletes the stored runs too. Take this line out to keep them.
  spotwake:retainResults: false
  # This many combinations of a request's own `gpus` and `image` can be in use at once.
  spotwake:spareLanes: 3
  spotwake:pools:
    gpupool:
      vmSize: Standard_NV18ads_A10_v5
      priority: Spot
      maxNodes: 1
      scaleDownMode: Deallocate
  spotwake:queues:
    training-requests:
      pools: [gpupool]
      # A pod runs on your machine, whatever its node's VM size says.
      cpu: 1
      memory: 4Gi
      lockSeconds: 15
