"""Checks that a learner's commonest slip gives one readable error: errors.py COMPILER..."""

import re
import sys

from pages import ROOT, compiler_errors, public_folders

# Backward functions that take more or fewer tensors than were saved for them.
SLIPS = """
#include <wick/custom_function.hpp>
#include "pointwise.hpp"
using namespace wick;

Tensor too_few_saved(const Tensor& x) {
  const auto backward = [](const Tensor& dy, const Tensor& x) { return dy * x; };
  return custom_function("f", [&] { return x; }, wrt(x, backward));
}
Tensor too_many_saved(const Tensor& x) {
  return Op("g", x).record(x, wrt(x, fused([](auto dy, auto a) { return dy * a; }), x, x));
}
Tensor too_many_for_all_inputs(const Tensor& x) {
  const auto backward = [](const BackwardContext&) { return std::vector<Tensor>(); };
  return custom_function("h", [&] { return x; }, wrt_all({x}, backward, x));
}
"""


def main() -> int:
    folders = [*public_folders(), ROOT / "ops", ROOT / "tensor", ROOT / "core"]
    output = "".join(compiler_errors(sys.argv[1:] + [f"-I{folder}" for folder in folders], SLIPS))
    print(output)
    errors = re.findall(r"error: .*", output)
    is_clear = len(errors) == 3 and all("one Tensor for each saved" in error for error in errors)
    return 0 if is_clear and len(output) < 4000 else 1


if __name__ == "__main__":
    sys.exit(main())
