"""How the provider says that it cannot run a model."""

NAME = "TensorrtExecutionProvider"


class Unusable(Exception):
    """The next provider should take the model. The message is the reason, without a full stop."""

    def problem(self) -> str:
        return f"The provider '{NAME}' cannot be used: {str(self).rstrip('.')}."
