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

// A convolution's weight: [rows, columns / groups, kernel...].
inline Tensor initial_kernels(int64_t rows, int64_t columns, Dims shape, int64_t groups) {
  if (groups < 1 || rows % groups != 0 || columns % groups != 0) {
    fail<ShapeError>("{} and {} channels do not divide into {} groups.", rows, columns, groups);
  }
  shape.insert(0, columns / groups);
  shape.insert(0, rows);
  check_shape(shape);
  return default_init(shape, shape.last(shape.size() - 1).product());
}

inline Tensor initial_bias(bool is_wanted, int64_t outputs, const Tensor& weight) {
  return is_wanted ? default_init({outputs}, weight.shape().last(weight.dim() - 1).product())
                   : Tensor();
}

}  // namespace wick::nn
