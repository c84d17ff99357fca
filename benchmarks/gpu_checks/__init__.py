"""The parts of gpu_check.py. Each step is a program of its own, so that a crash costs only that step."""
