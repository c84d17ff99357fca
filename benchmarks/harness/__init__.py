"""What the timing scripts share."""
