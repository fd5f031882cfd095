"""These modules deploy the controller, which keeps running when there is no worker."""
