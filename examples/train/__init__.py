"""Trains a small model with TRL's GRPO, on rewards from dsec."""
