"""Three nodes on one machine, which lose one and drain another; see docs/deployment.md."""
