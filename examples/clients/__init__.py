"""Other projects' harnesses on dsec, each with a scripted model; see docs/adapters.md."""
