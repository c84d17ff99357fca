"""Stands in for cuda.bindings.runtime, with device memory that the host cannot address."""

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
        self._handles = itertools.count(1)
        self._thread = threading.local()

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

    @property
    def current(self):
        return getattr(self._thread, "device", 0)

    def memory(self, address, size):
        start = address >> 32 << 32
        device, block = self.blocks[start + 8]
        assert device == self.current
        assert address - start - 8 + size <= len(block)
        return memoryview(block)[address - start - 8 :][:size]

    def _cudaGetDeviceCount(self):
        return len(self.gpus)

    def _cudaGetDeviceProperties(self, device):
        return self.gpus[device]

    def _cudaGetDevice(self):
        return self.current

    def _cudaSetDevice(self, device):
        self._thread.device = device

    def _cudaMalloc(self, size):
        # Misaligned, so that whoever needs an alignment has to see to it.
        address = (next(self._handles) << 32) + 8
        self.blocks[address] = self.current, bytearray(size)
        return address

    def _cudaFree(self, address):
        del self.blocks[address]

    def _cudaStreamCreateWithFlags(self, flags):
        stream = next(self._handles)
        self.streams[stream] = []
        return stream

    def _cudaStreamDestroy(self, stream):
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
