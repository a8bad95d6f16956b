// Copies: to new memory, to another dtype or device, and to and from the host.
#include <complex>
#include <wick/ranked.hpp>

#include "in_place.hpp"
#include "off_tape.hpp"
#include "write.hpp"

namespace wick {

namespace {

Tensor converted(const Tensor& x, DType dtype) {
  return map(Program::identity(), x.dtype(), dtype, std::array{argument(x)});
}

void download(const Tensor& x, void* destination, DType as) {
  const Tensor packed = x.is_contiguous() && as == x.dtype() ? x : converted(x, as);
  read(destination, view_of(packed));
}

// The user's own code is about to see x's elements, and the tape cannot follow what it does.
void hand_to_user(const Tensor& x) {
  detail::require_this_library(x);
  if (detail::modes.off_tape != nullptr) detail::modes.off_tape->note_read(x);
}

}  // namespace

Tensor Tensor::clone() const {
  const Op op("clone", *this);
  return op.record(converted(*this, dtype()), wrt(*this, kUnchanged));
}

Tensor Tensor::contiguous() const { return is_contiguous() ? *this : clone(); }

// The backward function only returns dy, since the engine converts a gradient to its input's dtype.
Tensor Tensor::to(DType dtype) const {
  if (dtype == this->dtype()) return *this;
  const Op op("to", *this);
  return op.record(converted(*this, dtype), wrt(*this, kUnchanged));
}

// Backends only copy to and from the host, so a copy between two other devices goes through it.
Tensor Tensor::to(Device device) const {
  const Device home = this->device();
  if (device == home) return *this;
  const Op op("to", *this);
  if (!home.is_cpu() && !device.is_cpu()) return op.result(cpu().to(device));

  const Tensor y = make_tensor(shape(), dtype(), device);
  if (numel() > 0 && device.is_cpu()) {
    download(*this, view_of(y).data(), dtype());
  } else if (numel() > 0) {
    const Tensor packed = is_contiguous() ? *this : converted(*this, dtype());
    const View& from = view_of(packed);
    const bool is_queued =
        detail::modes.queue != nullptr && detail::modes.queue->holds(*from.storage);
    if (is_queued || from.storage->is_marked()) prepare_to_read(*from.storage);
    backend_for(device).upload(view_of(y), from.data());
  }
  return op.record(y, wrt(*this, [home](const Tensor& dy) { return dy.to(home); }));
}

// The deep copy of a Tensor2D or Tensor3D. C++ makes copies implicitly, as when a lambda captures a
// parameter w by value. The copy keeps w's initial values while the optimizer updates w, so every
// step would silently use the gradient at the initial point. To catch that, the backward function
// of a leaf's copy throws if the leaf has changed since it was copied.
Tensor detail::deep_copy(const Tensor& x) {
  if (!is_tracked(x) || !root_of(x).is_leaf()) return x.clone();
  const std::shared_ptr<Storage>& storage = view_of(x).storage;
  const auto backward = [source = std::weak_ptr(storage),
                         version = storage->version()](const Tensor& dy) {
    if (const auto now = source.lock(); now && now->version() != version) {
      fail<AutogradError>(
          "this Tensor{0}D is a deep copy of a tensor that has changed since, so its gradient is "
          "that of the old values. Capture and pass a parameter by reference, or as a "
          "Tensor{0}DView.",
          dy.dim());
    }
    return dy;
  };
  const Op op("clone", x);
  return op.record(converted(x, x.dtype()), wrt(x, backward));
}

void detail::copy_exactly(const Tensor& to, const Tensor& from) {
  const Op op("copy_from", to, from);
  require_one_device(to, from);
  if (to.shape() != from.shape()) {
    fail<ShapeError>("cannot copy {} into {}.", from.shape(), to.shape());
  }
  op.result(to.copy_(from));
}

void Tensor::read(void* destination, DType as) const {
  hand_to_user(*this);
  download(*this, destination, as);
}

void Tensor::read_item(void* destination, DType as) const {
  if (numel() != 1) {
    fail<ShapeError>("item: the tensor {} has {} elements, not one.", shape(), numel());
  }
  // The conversion may drop a fraction or round, but may not overflow or drop an imaginary part.
  const bool may_not_fit = kind_of(as) == Kind::integer ? promote_types(dtype(), as) != as
                                                        : is_floating(as) && is_complex(dtype());
  if (may_not_fit) {
    const detail::Override<const char*> name(detail::modes.op, "item");
    const bool is_whole = kind_of(dtype()) == Kind::integer;
    require_fits(is_whole ? Scalar(item<int64_t>()) : Scalar(item<std::complex<double>>()), as);
  }
  read(destination, as);
}

Tensor Tensor::element(const Dims& index) const {
  bool inside = index.size() == dim();
  for (int64_t d = 0; d < dim() && inside; ++d) {
    inside = index[d] >= -shape()[d] && index[d] < shape()[d];
  }
  if (!inside) fail<IndexError>("there is no element {} in a tensor of shape {}.", index, shape());
  Tensor result = *this;
  for (const int64_t i : index) result = result[i];
  return result;
}

void Tensor::set(const Dims& index, Scalar value) const {
  const Op op("set", *this);
  element(index).fill_(value);
  op.result(*this);
}

void* Tensor::expose(DType as, bool writable) const {
  const detail::Override<const char*> name(detail::modes.op, "data_ptr");
  if (!device().is_cpu()) {
    fail<DeviceError>("the host cannot reach memory on {}. Use get(), set() or cpu().", device());
  }
  if (as != dtype()) fail<DTypeError>("the tensor holds {}, not {}.", dtype(), as);
  if (writable && detail::is_tracked(*this)) {
    fail<AutogradError>(
        "the tape cannot follow writes through a pointer. Ask for a const one, or detach() first.");
  }
  if (writable) require_writable(*this);
  hand_to_user(*this);
  // A custom function may write anything to this memory, so the tensor counts as computed off the
  // tape. The function's inputs are exempt, since it only reads them.
  if (writable && detail::modes.off_tape != nullptr && !root_of(*this).requires_grad()) {
    root_of(*this).impl().is_off_tape = true;
  }
  const View& view = impl().view;
  prepare_to_read(*view.storage);
  if (writable) view.storage->bump_version();
  view.storage->expose(writable);
  if (detail::modes.queue != nullptr) detail::modes.queue->note_pointer_to(*view.storage);
  return view.data();
}

}  // namespace wick
