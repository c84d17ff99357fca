"""Stands in for cuda.bindings' runtime and driver, with device memory that the host cannot address."""

import ctypes
import enum
import itertools
import threading
from types import SimpleNamespace


class Status(enum.IntEnum):
    cudaSuccess = 0
    cudaErrorMemoryAllocation = 2
    cudaErrorInsufficientDriver = 35
    cudaErrorNoDevice = 100
    cudaErrorIllegalAddress = 700


class Driver:
    """A context is the number of its GPU, or None."""

    CUresult = enum.IntEnum("CUresult", {"CUDA_SUCCESS": 0, "CUDA_ERROR_NOT_INITIALIZED": 3})

    def __init__(self):
        self.status = self.CUresult.CUDA_SUCCESS
        self._thread = threading.local()

    def cuCtxGetCurrent(self):
        return self.status, getattr(self._thread, "context", None)

    def cuCtxSetCurrent(self, ctx):
        self._thread.context = ctx
        return (self.status,)


class Cuda:
    cudaError_t = Status
    cudaMemcpyKind = enum.IntEnum("cudaMemcpyKind", ["cudaMemcpyHostToDevice", "cudaMemcpyDeviceToHost"])
    cudaStreamNonBlocking = 1

    def __init__(self):
        self.gpus = [SimpleNamespace(name=b"Mock\0\0", major=9, minor=0) for _ in range(2)]
        #: The status that a function gives in place of working.
        self.failures = {}
        #: The device and content of each allocation, by address.
        self.blocks = {}
        #: The work that waits in each stream.
        self.streams = {}
        #: The GPUs on which the process has a context.
        self.in_use = set()
        self.driver = Driver()
        self._handles = itertools.count(1)

    def __getattr__(self, name):
        if not name.startswith("cuda"):
            raise AttributeError(name)
        function = getattr(self, "_" + name)

        def call(*arguments):
            if name in self.failures:
                return self.failures[name], None
            result = function(*arguments)
            return (Status.cudaSuccess,) if result is None else (Status.cudaSuccess, result)

        return call

    def use(self):
        """Returns the thread's GPU. As in CUDA, a thread without a context gets one on GPU 0."""
        _, context = self.driver.cuCtxGetCurrent()
        self._cudaSetDevice(context or 0)
        return context or 0

    def memory(self, address, size):
        start = address >> 32 << 32
        device, block = self.blocks[start + 8]
        assert device == self.use()
        assert address - start - 8 + size <= len(block)
        return memoryview(block)[address - start - 8 :][:size]

    def _cudaGetDeviceCount(self):
        return len(self.gpus)

    def _cudaGetDeviceProperties(self, device):
        return self.gpus[device]

    def _cudaSetDevice(self, device):
        self.in_use.add(device)
        self.driver.cuCtxSetCurrent(device)

    def _cudaMalloc(self, size):
        # Misaligned, so that whoever needs an alignment has to see to it.
        address = (next(self._handles) << 32) + 8
        self.blocks[address] = self.use(), bytearray(size)
        return address

    def _cudaFree(self, address):
        self.use()
        del self.blocks[address]

    def _cudaStreamCreateWithFlags(self, flags):
        stream = next(self._handles)
        self.streams[stream] = []
        return stream

    def _cudaStreamDestroy(self, stream):
        self.use()
        del self.streams[stream]

    def _cudaStreamSynchronize(self, stream):
        while self.streams[stream]:
            self.streams[stream].pop(0)()

    def _cudaMemcpyAsync(self, target, source, size, kind, stream):
        if kind == self.cudaMemcpyKind.cudaMemcpyHostToDevice:
            self.memory(target, size)[:] = ctypes.string_at(source, size)
        else:
            self.streams[stream].append(
                lambda: ctypes.memmove(target, bytes(self.memory(source, size)), size)
            )
