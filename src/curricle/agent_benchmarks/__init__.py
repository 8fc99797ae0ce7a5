"""What the agent benchmarks share: an environment per tool, model options and split manifests."""
