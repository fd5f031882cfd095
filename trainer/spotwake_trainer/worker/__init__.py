"""The program that a pod runs: it takes one request and sees it through one attempt."""
