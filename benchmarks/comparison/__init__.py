"""Runs the same workloads against Waypost and its peers."""
