"""Several workers: as processes of this machine, or as actors on a Ray cluster."""
