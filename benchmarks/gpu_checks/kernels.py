"""Lists the kernels behind a call, whoever launched them."""

from collections import defaultdict
from collections.abc import Callable

from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

CALLS = 10
NAME_WIDTH = 130


def describe_kernels(call: Callable[[], None], device: str) -> str:
    """A line for each kernel, with its time and its launches in one call. Kernels may overlap."""
    kind = device.upper()
    with profile(activities=[getattr(ProfilerActivity, kind)]) as recorded:
        for _ in range(CALLS):
            call()
    microseconds = defaultdict(list)
    for event in recorded.events():
        if event.device_type == getattr(DeviceType, kind):
            microseconds[event.name].append(event.time_range.elapsed_us())
    return "\n".join(
        f"  {sum(times) / CALLS:8.1f} us in {len(times) / CALLS:3.0f}  {name[:NAME_WIDTH]}"
        for name, times in sorted(microseconds.items(), key=lambda item: -sum(item[1]))
    )
