"""The steps of gpu_check.py. Each is a program of its own, so that a crash costs only that step."""
