"""Ray workers drive rollouts, and are killed; see docs/deployment.md."""
