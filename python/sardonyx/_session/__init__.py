"""InferenceSession, with its options, its values and the loading of its model."""
