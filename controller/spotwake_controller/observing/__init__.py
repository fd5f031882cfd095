"""These modules read the cluster and the runs into the views that the policies decide on."""
