"""Hosted rollouts: dsec runs the agent's loop, and the trainer only submits and collects."""
