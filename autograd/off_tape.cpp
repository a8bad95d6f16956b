// How the mark of off_tape.hpp spreads.
#include "off_tape.hpp"

#include <algorithm>

namespace wick::detail {

namespace {

bool takes_host_values(std::string_view op) {
  return op == "from_vector" || op == "from_blob" || op == "tensor" || op == "full";
}

}  // namespace

bool is_off_tape(const Tensor& x) {
  const TensorImpl& impl = x.impl();
  return impl.is_off_tape || (impl.base && impl.base->is_off_tape);
}

// Marks y if the tape does not record all of y's dependencies. A composite op ends after the ops
// inside it, so it overwrites the mark that they gave y. That lets logsumexp detach a maximum
// internally, and still count as recorded.
void OffTapeWatch::note_op(std::string_view name, const std::vector<Tensor>& inputs,
                           const Tensor& y) const {
  if (!is_floating(y.dtype())) return;  // a mask or an index has a derivative of 0 in any case
  const bool is_in_place = name.ends_with('_');
  const auto is_y = [&](const Tensor& x) { return x.is_same(y); };
  if (!is_in_place && std::ranges::any_of(inputs, is_y)) return;  // the op returned an input

  const auto is_unrecorded = [&](const Tensor& x) {
    return is_off_tape(x) || (x.requires_grad() && !y.requires_grad());
  };
  TensorImpl& impl = y.impl();
  impl.is_off_tape = has_lost_track || (distrusts_host && takes_host_values(name)) ||
                     std::ranges::any_of(inputs, is_unrecorded);
  if (is_in_place && impl.is_off_tape && impl.base) impl.base->is_off_tape = true;
}

void OffTapeWatch::note_read(const Tensor& x) {
  if (x.requires_grad() || is_off_tape(x)) has_lost_track = true;
}

}  // namespace wick::detail
