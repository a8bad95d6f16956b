"""What the peers' scripts share: the timing method of timing.hpp, and the workload notation."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

BATCHES = 8


def microseconds_per_call(
    call: Callable[[int], object], wait: Callable[[], object], brief: bool = False
) -> float:
    """After a warm-up, the median of seven rounds of 0.1 s, or if `brief`, of five of 2 ms."""

    def one_round(calls: int) -> float:
        start = time.perf_counter()
        for i in range(calls):
            call(i)
        wait()
        return 1e6 * (time.perf_counter() - start) / calls

    trial = 1 if brief else 8
    one_round(trial)
    estimate = one_round(trial)
    calls = int(1 + 2e3 / estimate if brief else max(4, 1e5 / estimate))
    return statistics.median(one_round(calls) for _ in range(5 if brief else 7))


@dataclass
class MlpSpec:
    """See mlp_spec.hpp."""

    widths: list[int]
    batch: int
    activation: str
    is_regression: bool
    optimizer: str
    is_bfloat16: bool

    @staticmethod
    def parse(text: str) -> "MlpSpec":
        widths, batch, activation, loss, optimizer, precision = text.split(":")
        sizes = [int(width) for width in widths.split("-")]
        return MlpSpec(
            sizes, int(batch), activation, loss == "mse", optimizer, precision == "bfloat16"
        )
