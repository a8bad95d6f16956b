// Values that depend on a tensor with a gradient, by a way that the tape did not record.
//
// A second derivative is the derivative of what a rule computed, so it is right only if the tape
// saw how the rule got from x to its result. These rules for x^3 all give the right gradient:
//
//   dy * 3 * x * x                            on the tape, so the second derivative is 6x
//   dy * 3 * squares                          with x * x kept from the forward function
//   dy * from_vector(slopes)                  worked out in a loop over x.to_vector()
//
// To the tape, `squares` and `slopes` are constants, and their second derivative would be 0. So
// while the code of a custom function runs, Wick marks each such value as "off the tape", and the
// result of every op on one. If a rule's result is marked, its derivative is an error.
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

  // Values that depend on x have left the world of tensors, as by a read on the host. No mark can
  // follow them there, so every later result is marked.
  bool has_lost_track = false;

  // The forward function lost track, so any tensor that the rule makes from host values is marked.
  bool distrusts_host = false;
};

}  // namespace wick::detail
