"""How fast some threads can read memory, as a worker measures it."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from .worker import serve

ROW = 4096
# Far more than any cache holds.
BYTES = 1 << 30


class BandwidthBench:
    def start(self, threads: int) -> None:
        self.parts = np.ones((threads, BYTES // threads // (4 * ROW), ROW), np.float32)
        self.pool = ThreadPoolExecutor(threads)

    def bytes_per_second(self) -> float:
        # BLAS reads several rows side by side, which draws more from memory than one stream does.
        vector = np.ones(ROW, np.float32)
        begin = time.perf_counter()
        list(self.pool.map(lambda part: part @ vector, self.parts))
        return self.parts.nbytes / (time.perf_counter() - begin)


if __name__ == "__main__":
    serve(BandwidthBench())
