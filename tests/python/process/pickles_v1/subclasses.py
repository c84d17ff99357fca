"""Classes of a user's own, which one of the pickles names."""

import sardonyx


class LabelledSession(sardonyx.InferenceSession):
    label = None


class LabelledOptions(sardonyx.SessionOptions):
    label = None
