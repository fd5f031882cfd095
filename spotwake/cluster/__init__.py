"""These modules read and act on the AKS cluster from outside, with an operator's rights."""
