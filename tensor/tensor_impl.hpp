// What a Tensor points to: its elements, and their place on the tape.
//
// Three fields are the heart of it. `view` says where the elements are, `node` which op made them,
// and `grad` holds their gradient after a backward pass. Copies of a Tensor share one TensorImpl.
// A view, such as x.transpose(), has a TensorImpl of its own, and shares only the storage.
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
// copy has its own `this_library`, so the address of that tells them apart.
extern const char this_library;

struct TensorImpl {
  TensorImpl(View its_view, uint64_t its_id) : view(std::move(its_view)), id(its_id) {}

  View view;
  uint64_t id;
  const char* library = &this_library;  // the copy of Wick that made it

  std::shared_ptr<Node> node;  // set exactly when the tensor requires a gradient
  Tensor grad;

  // The rest is bookkeeping for special cases, which a first reading can skip.
  std::shared_ptr<Node> frozen_leaf;  // its old node after requires_grad_(false), with its hooks
  bool has_optimizer = false;         // some optimizer has been given it to train
  bool is_off_tape = false;           // see autograd/off_tape.hpp

  // For a parameter: the members of modules that have held it. If one of them holds another tensor
  // now, an optimizer that has this one would train a weight that is no longer used.
  std::vector<std::weak_ptr<const Tensor>> module_slots;
  std::weak_ptr<void> claim;  // expires with the last optimizer that has it

  // For a gradient: its storage's version when it was last known to be the same in every process
  // of a data-parallel job, and the limits that have clipped it since (optim/same_gradients.hpp).
  std::optional<uint64_t> averaged_version;
  uint64_t clipping_hash = 0;

  // A write through a view changes its base, and so every other view of that base. The base
  // counts the writes that went on the tape. A view keeps the count that it last saw, and gets a
  // new node when the two differ (autograd/in_place.cpp).
  std::shared_ptr<TensorImpl> base;  // never itself a view
  uint64_t recorded_writes = 0;
  bool follows_base = false;  // false for a view made without gradients
};

inline const View& view_of(const Tensor& x) { return x.impl().view; }
inline const Layout& layout_of(const Tensor& x) { return x.impl().view.layout; }

// A tensor over `view` that is on no tape and has no base.
Tensor make_tensor(View view);

// A contiguous tensor with storage of its own, for an op to fill.
Tensor make_tensor(const Dims& shape, DType dtype, Device device);

// While this is set, each storage that this thread makes for a tensor is added to it. That is how
// `freeze` tells a function's own tensors from those outside.
using StoragesMade = std::unordered_map<const Storage*, std::weak_ptr<Storage>>;
extern constinit thread_local StoragesMade* storages_made;

// Whether x is a whole contiguous buffer that nobody else can see, and so may be reused.
bool is_exclusive(const Tensor& x);

// x's dtype and device, for making another tensor that can be used in an op with x.
inline TensorOptions options_of(const Tensor& x) {
  return {.dtype = x.dtype(), .device = x.device()};
}

// `options`, with what it leaves out taken from x.
inline TensorOptions options_like(const Tensor& x, const TensorOptions& options) {
  return {options.dtype.value_or(x.dtype()), options.device.value_or(x.device()),
          options.requires_grad};
}

}  // namespace wick
