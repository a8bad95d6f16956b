// TensorImpl: what a Tensor points to. It holds the elements, and the tensor's node on the tape.
//
// Three fields matter most. `view` says where the elements are, `node` says which op made them, and
// `grad` holds their gradient after a backward pass. Copies of a Tensor share one TensorImpl. A
// view, such as x.transpose(), has its own TensorImpl, and shares only the storage.
//
// Read next: ops/binary.cpp, for the simplest ops and their derivatives.
#pragma once

#include <unordered_map>
#include <wick/creation.hpp>
#include <wick/tensor.hpp>

#include "storage.hpp"

namespace wick {

struct Node;

// A program and its plug-in may each link a copy of Wick, whose tensors must not be mixed. Each
// copy has its own `this_library`, so its address identifies the copy.
extern const char this_library;

struct TensorImpl {
  TensorImpl(View its_view, uint64_t its_id) : view(std::move(its_view)), id(its_id) {}

  View view;
  uint64_t id;
  const char* library = &this_library;  // the copy of Wick that made it

  std::shared_ptr<Node> node;  // set exactly when the tensor requires a gradient
  Tensor grad;

  // The rest is bookkeeping for special cases, which a first reading can skip.
  std::shared_ptr<Node> frozen_leaf;  // keeps the old node's hooks after requires_grad_(false)
  bool has_optimizer = false;         // whether it was ever given to an optimizer
  bool is_off_tape = false;           // see autograd/off_tape.hpp

  // For a parameter: the module members that have held it, or that were added beside it later. If
  // such a member now holds another tensor, an optimizer that still has this parameter would be
  // training an unused weight.
  std::vector<std::weak_ptr<const Tensor>> module_slots;
  std::weak_ptr<void> claim;  // expires when no optimizer holds this parameter any more

  // For a gradient in data-parallel training (optim/same_gradients.hpp): the storage's version when
  // the gradient was last known to be equal in all processes, and a hash of the clipping limits
  // that have been applied since.
  std::optional<uint64_t> averaged_version;
  uint64_t clipping_hash = 0;

  // A write through a view changes the base, and so every other view of that base. The base counts
  // the writes that were recorded on the tape. A view keeps the count that it last saw, and gets a
  // new node when the two counts differ (autograd/in_place.cpp).
  std::shared_ptr<TensorImpl> base;  // never itself a view
  uint64_t recorded_writes = 0;
  bool follows_base = false;  // false for a view made without gradients
};

inline const View& view_of(const Tensor& x) { return x.impl().view; }
inline const Layout& layout_of(const Tensor& x) { return x.impl().view.layout; }

// A tensor over `view`, with no node and no base.
Tensor make_tensor(View view);

// A contiguous tensor with storage of its own, for an op to fill.
Tensor make_tensor(const Dims& shape, DType dtype, Device device);

// While this is set, each storage that this thread makes for a tensor is added to the map. That is
// how `freeze` tells the tensors that a function makes from the tensors that existed before.
using StoragesMade = std::unordered_map<const Storage*, std::weak_ptr<Storage>>;
extern constinit thread_local StoragesMade* storages_made;

// Whether x is contiguous, covers its whole storage and is not shared. If so, it may be reused.
bool is_exclusive(const Tensor& x);

// x's dtype and device, for making another tensor that can be used in an op with x.
inline TensorOptions options_of(const Tensor& x) {
  return {.dtype = x.dtype(), .device = x.device()};
}

// `options`, with x's dtype and device as the defaults.
inline TensorOptions options_like(const Tensor& x, const TensorOptions& options) {
  return {options.dtype.value_or(x.dtype()), options.device.value_or(x.device()),
          options.requires_grad};
}

}  // namespace wick
