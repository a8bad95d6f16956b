// Making a TensorImpl, and the accessors for a tensor's shape, dtype and device.
#include <wick/pool.hpp>

#include "backend.hpp"
#include "check.hpp"
#include "numbering.hpp"
#include "tensor_impl.hpp"

namespace wick {

namespace {

constinit Numbering<TensorImpl> ids;

}  // namespace

void reset_tensor_ids() { ids.restart(); }

Tensor make_tensor(View view) {
  return Tensor(detail::make_pooled<TensorImpl>(std::move(view), ids.next()));
}

bool detail::WICK_CONTAINER_ABI() noexcept { return true; }
bool detail::WICK_STRING_ABI() noexcept { return true; }

const char this_library = 0;

// If a program and a plug-in each link the static library, each has its own modes, queue and node
// counter. One copy would ignore the other's NoGradGuard, read results that the other has only
// queued, and walk a tape that both had recorded in the wrong order.
void detail::require_this_library(const Tensor& x) {
  if (!x.defined() || x.impl().library == &this_library) return;
  fail<ValueError>(
      "the tensor was made by another copy of Wick in this process, as when a program and a "
      "plug-in each link the static library. Build Wick with -Ddefault_library=shared, and link "
      "both to that.");
}

constinit thread_local StoragesMade* storages_made = nullptr;

Tensor make_tensor(const Dims& shape, DType dtype, Device device) {
  check_shape(shape);
  auto storage = detail::make_pooled<Storage>(device, shape.product() * size_of(dtype));
  if (storages_made != nullptr) storages_made->insert_or_assign(storage.get(), storage);
  return make_tensor({std::move(storage), dtype, Layout::contiguous(shape)});
}

bool is_exclusive(const Tensor& x) {
  const TensorImpl& impl = x.impl();
  const Storage& storage = *impl.view.storage;
  // Two owners of the storage do not count, since neither could reveal a later write. One is a base
  // that only x keeps alive. The other is `compile`'s queue, which runs instructions in order.
  const Queue* queue = detail::modes.queue;
  const int64_t holders = impl.view.storage.use_count() - (impl.base.use_count() == 1 ? 1 : 0) -
                          (queue != nullptr && queue->holds(storage) ? 1 : 0);
  return x.handle().use_count() == 1 && holders == 1 && !storage.is_exposed() &&
         x.is_contiguous() && x.numel() * size_of(x.dtype()) == storage.bytes();
}

Tensor detail::unshared(Tensor x) { return is_exclusive(x) ? std::move(x) : x.clone(); }

void Tensor::throw_undefined() {
  fail<ValueError>(
      "the tensor is undefined. It was never assigned, or it is the grad() of a tensor that no "
      "backward pass has reached.");
}

const Dims& Tensor::shape() const { return impl().view.layout.shape; }
const Dims& Tensor::strides() const { return impl().view.layout.strides; }
DType Tensor::dtype() const { return impl().view.dtype; }
Device Tensor::device() const { return impl().view.storage->device(); }
bool Tensor::is_contiguous() const { return impl().view.layout.is_contiguous(); }
uint64_t Tensor::id() const { return impl().id; }

int64_t Tensor::size(int64_t dim) const {
  if (shape().empty()) fail<IndexError>("a 0-dim tensor has no dimension {}.", dim);
  return shape()[wrap_dim(dim, shape().size())];
}

Dims Tensor::all_dims() const {
  Dims dims;
  for (int64_t d = 0; d < dim(); ++d) dims.push_back(d);
  return dims;
}

bool Tensor::shares_storage(const Tensor& other) const {
  return impl().view.storage == other.impl().view.storage;
}

}  // namespace wick
