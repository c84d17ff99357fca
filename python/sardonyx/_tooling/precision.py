"""How each provider is asked for a precision."""

from sardonyx._errors import EPFail

_TENSORRT = "TensorrtExecutionProvider"
_LACKING = {("CPUExecutionProvider", "fp16"), (_TENSORRT, "bf16")}


def precision_options(provider: str, precision: str) -> dict[str, str]:
    if (provider, precision) in _LACKING:
        raise EPFail(f"{provider} has no precision {precision!r}.")
    if provider == _TENSORRT:
        return {"trt_fp16_enable": "1" if precision == "fp16" else "0"}
    return {"precision": precision}
