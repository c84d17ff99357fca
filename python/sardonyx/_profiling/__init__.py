"""Profiles: their counters and their files."""
