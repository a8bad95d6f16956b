"""What the peers' scripts share: the timing method of timing.hpp, and the workload notation."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

BATCHES = 8


def microseconds_per_call(call: Callable[[int], object], wait: Callable[[], object]) -> float:
    """The median of seven rounds of about a tenth of a second each, after a warm-up."""

    def one_round(calls: int) -> float:
        start = time.perf_counter()
        for i in range(calls):
            call(i)
        wait()
        return 1e6 * (time.perf_counter() - start) / calls

    one_round(8)
    calls = max(4, int(1e5 / one_round(8)))
    return statistics.median(one_round(calls) for _ in range(7))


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
