"""The parts of `sardonyx evaluate`."""
