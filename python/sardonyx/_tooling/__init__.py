"""What the optimizer, the debugger and the command line share."""
