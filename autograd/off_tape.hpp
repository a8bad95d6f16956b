// Values that depend on a tensor with a gradient, in a way that the tape did not record.
//
// A second derivative differentiates a backward function. So it is correct only if the tape records
// how that function's result depends on x. For x^3, all of these give the correct gradient:
//
//   dy * 3 * x * x                            on the tape, so the second derivative is 6x
//   dy * 3 * squares                          with x * x kept from the forward function
//   dy * from_vector(derivatives)             computed in a loop over x.to_vector()
//
// To the tape, `squares` and `derivatives` are constants, so the second derivative would be 0. To
// prevent that, while the code of a custom function runs, Wick marks each such value as "off the
// tape". The mark spreads from an op's inputs to its result, as in taint tracking. If a backward
// function returns a marked gradient, differentiating that gradient is an error.
//
// Read next: custom_function.cpp.
#pragma once

#include <string_view>
#include <wick/modes.hpp>

#include "tensor_impl.hpp"

namespace wick::detail {

bool is_off_tape(const Tensor& x);

struct OffTapeWatch {
  void note_op(std::string_view name, const std::vector<Tensor>& inputs, const Tensor& y) const;
  void note_read(const Tensor& x);  // the host is about to see x's elements

  // Values that depend on x are now outside any tensor, as after a read on the host. The mark
  // cannot follow such values, so every later result is marked.
  bool has_lost_track = false;

  // The forward function lost track. So any tensor that the backward function makes from host
  // values is marked.
  bool distrusts_host = false;
};

}  // namespace wick::detail
