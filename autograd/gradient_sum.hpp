// GradientSum: adds up the gradients that reach one node.
//
// Usually that is just a + b. The exception is a slice, such as the row x[t]. The gradient that the
// slice sends back to x is as large as x, and zero except in row t. A loop over the n rows of x
// would make and add n such tensors, so its backward pass would cost n^2. Instead, all slices of x
// share one buffer of zeros, and each adds its gradient to its own region of the buffer:
//
//   from x[2]   dy = c     buffer = [0  0  c]
//   from x[0]   dy = a     buffer = [a  0  c]
//   from x[2]   dy = d     buffer = [a  0  c + d]
//
// Writing in place is safe because no other tensor shares the buffer's memory until `take`.
#pragma once

#include <wick/ops.hpp>

#include "tensor_impl.hpp"

namespace wick {

class GradientSum {
 public:
  // Adds a dense gradient: one with the node's full shape.
  void add(Tensor gradient) { dense_ = dense_.defined() ? dense_ + gradient : std::move(gradient); }

  // Adds the gradient of a slice, whose layout within a contiguous tensor of `shape` is `region`.
  // The layout may overlap itself. Returns the buffer, for a trace to show.
  const Tensor& add_slice(const Dims& shape, const Layout& region, const Tensor& gradient);

  // The sum of all the added gradients, or an undefined tensor if there were none. Call it once.
  Tensor take();

 private:
  Tensor dense_;   // the sum of the dense gradients; it may be shared, so it is never written
  Tensor buffer_;  // the sum of the slices' gradients

  // Under create_graph, the slices' gradients that are on the tape, and their regions.
  std::vector<Tensor> tracked_;
  std::vector<Layout> regions_;
};

}  // namespace wick
