"""Optimizing a file and comparing its results. sardonyx.optimizer and the command line are built on this."""
