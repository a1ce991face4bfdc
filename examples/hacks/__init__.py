"""Scripted reward hacks, and what a plain test run, `verify` and the audit make of each."""
