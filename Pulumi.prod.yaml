# Azure, hardened. docs/security.md explains each part, and any stack can take up any of them.
# Put in your own address ranges, and then run `spotwake preflight --stack prod`.
config:
  # Geo-redundant storage needs a region that has a pair.
  azure-native:location: swedencentral
  spotwake:target: azure
  spotwake:pools:
    gpupool:
      # A slice of a card, on which NCCL cannot start. For torchrun or several nodes, take a T4 or A100 size.
      vmSize: Standard_NV18ads_A10_v5
      maxNodes: 4
      # A replacement then only has to boot. The parked node takes quota, and its disk is billed.
      spareNodes: 1
      osDiskSizeGb: 512
  spotwake:queues:
    training-requests:
      pools: [gpupool]
      # image: contoso.azurecr.io/trainer:1

  spotwake:cluster:
    azureRbac: true
    # Where `pulumi up` and operators connect from. This one is a placeholder that admits nobody.
    # With a network that you can already reach, use `privateCluster: true` instead.
    authorizedIpRanges: [203.0.113.0/24]
    encryptionAtHost: true
    tier: Standard
    kubernetesVersion: "1.36"
    upgradeChannel: patch
    maintenanceWindow: {dayOfWeek: Sunday, startTime: "01:00", utcOffset: "+01:00"}
    # admins: [{id: OBJECT_ID, principalType: Group}]
  # spotwake:operators: [{id: OBJECT_ID, principalType: Group}]
  # spotwake:submitters: [{id: OBJECT_ID, principalType: Group}]

  spotwake:network:
    addressSpace: 10.60.0.0/22
    # In its place:
    # subnetId: /subscriptions/.../virtualNetworks/NAME/subnets/NAME
  spotwake:privateEndpoints: true
  spotwake:isolatePods: true

  # Each GB that a run saves costs about 4 cents here, so runs save less often than in `dev`.
  spotwake:results: {redundancy: GZRS, softDeleteDays: 7, lock: true}
  spotwake:logAnalytics: {retentionInDays: 90}
  # spotwake:retentionDays: 90
  # spotwake:keyVault: {name: NAME, resourceGroup: GROUP, secrets: {HF_TOKEN: hf-token}}

  # Choose these two before the first `up`: changing either replaces all but the storage account.
  # spotwake:resourceGroup: GROUP
  # spotwake:namePrefix: contoso

  # Mirrors, for nodes that may not reach public registries or indexes:
  # spotwake:registry: {name: contoso, resourceGroup: GROUP}
  # spotwake:packageIndex: https://mirror.contoso.com/simple
  # spotwake:images:
  #   devicePlugin: contoso.azurecr.io/k8s-device-plugin:v0.18.0
  #   shell: contoso.azurecr.io/busybox:1.36
  #   python: contoso.azurecr.io/python:3.12
