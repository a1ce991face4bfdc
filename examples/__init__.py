"""Programs that use dsec."""
