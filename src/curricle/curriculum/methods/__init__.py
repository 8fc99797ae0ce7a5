"""The planners that choose each step's batches: the default, and those of the papers."""
