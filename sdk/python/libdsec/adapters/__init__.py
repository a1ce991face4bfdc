"""dsec as the sandbox of Inspect, Harbor, mini-swe-agent and SWE-ReX.

Each adapter's module imports its harness, which the extra of the same name installs.
"""
