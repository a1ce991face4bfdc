"""Measures dsec through its public API, beside runc and the bare host."""
