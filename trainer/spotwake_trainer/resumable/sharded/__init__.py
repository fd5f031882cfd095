"""This package saves models of which each rank has only a part, as under FSDP2 and HSDP."""
