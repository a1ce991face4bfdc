"""A burst of bug-fixing rollouts on a real project; see docs/demo.md."""
