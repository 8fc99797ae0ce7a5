"""Running rollouts, here or on a cluster, and paying for them: once each, under the ceilings, through outages."""
