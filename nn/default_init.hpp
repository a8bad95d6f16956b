// The initial values that PyTorch gives the weights and biases of its linear layers.
#pragma once

#include <cmath>
#include <wick/creation.hpp>
#include <wick/init.hpp>

#include "check.hpp"
#include "layout.hpp"

namespace wick::nn {

// Uniform within ±1 / sqrt(fan_in).
inline Tensor default_init(const Dims& shape, int64_t fan_in) {
  const double bound = fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0;
  return init::uniform_(empty(shape), -bound, bound);
}

}  // namespace wick::nn
