"""What the tests of trajectories share."""

KIB, MIB = 1 << 10, 1 << 20
COUNT = "echo x >> /tmp/runs"
