// The checks behind Tensor2D and Tensor3D.
#include <wick/modes.hpp>
#include <wick/ranked.hpp>

#include "check.hpp"
#include "tensor_impl.hpp"

namespace wick {

namespace {

Tensor element_of(Tensor x, const Dims& index) {
  for (const int64_t i : index) x = x[i];
  return x;
}

// The element as a double. A double has 53 bits of precision, so 2^53 + 1 would read as 2^53.
double exactly(const Tensor& element) {
  if (element.dtype() != DType::int64) return element.item<double>();
  constexpr int64_t kLargestExact = int64_t{1} << 53;
  const auto value = element.item<int64_t>();
  if (value > kLargestExact || value < -kLargestExact) {
    fail<ValueError>("the element {} is too large to read as a double. Use get<int64_t>().", value);
  }
  return static_cast<double>(value);
}

// x without the rank in its type, so that a call picks the overload for any Tensor.
Tensor plain(const Tensor& x) { return x; }

}  // namespace

ElementRef::ElementRef(Tensor tensor, const Dims& index)
    : tensor_(std::move(tensor)), index_(index) {
  if (!tensor_.device().is_cpu()) {
    fail<DeviceError>(
        "a loop over elements on {} would wait for the device at each one. Call cpu() first, or "
        "use get() and set().",
        tensor_.device());
  }
  for (int64_t d = 0; d < index.size(); ++d) {
    if (index[d] < 0 || index[d] >= tensor_.size(d)) {
      fail<IndexError>("there is no element {} in a tensor of shape {}.", index, tensor_.shape());
    }
  }
}

ElementRef::operator double() const { return exactly(element_of(tensor_, index_)); }

double ElementRef::constant() const {
  if (is_grad_enabled() && tensor_.requires_grad()) {
    fail<AutogradError>(
        "arithmetic on an element gives a plain number, and would drop its gradient. Use the "
        "tensor m.select(0, i)[j] to keep it, or double(m(i, j)) for the number alone.");
  }
  return *this;
}

// The element is copied, since the op may save its operand for the backward pass, and the matrix
// may be written before then.
ElementRef::operator Operand() const {
  const Tensor element = element_of(tensor_, index_);
  return is_grad_enabled() && element.requires_grad() ? Operand(element.clone()) : exactly(element);
}

// NOLINTNEXTLINE(bugprone-unhandled-self-assignment): copying an element to itself is harmless
ElementRef& ElementRef::operator=(const ElementRef& other) {
  element_of(tensor_, index_).copy_(element_of(other.tensor_, other.index_));
  return *this;
}

// Reading an element as a double would drop its gradient, so a tracked element stays a tensor.
template <class Formula>
ElementRef& ElementRef::update(Formula formula, const Operand& value) {
  const Tensor element = element_of(tensor_, index_);
  if (value.is_tensor() || (is_grad_enabled() && element.requires_grad())) {
    element.copy_(formula(element.clone(), value));  // the op may save the old value
  } else {
    element.fill_(formula(exactly(element), value.scalar().real()));
  }
  return *this;
}

ElementRef& ElementRef::operator+=(const Operand& value) { return update(std::plus(), value); }
ElementRef& ElementRef::operator-=(const Operand& value) { return update(std::minus(), value); }
ElementRef& ElementRef::operator*=(const Operand& value) {
  return update(std::multiplies(), value);
}
ElementRef& ElementRef::operator/=(const Operand& value) { return update(std::divides(), value); }

const Tensor& detail::with_rank(const Tensor& x, int64_t rank) {
  if (x.dim() != rank) {
    fail<ShapeError>("a Tensor{0}D has {0} dimensions, but this tensor is {1}.", rank, x.shape());
  }
  return x;  // NOLINT(bugprone-return-const-ref-from-parameter): the caller copies it at once
}

Tensor detail::owned(Tensor x) { return is_exclusive(x) ? std::move(x) : deep_copy(x); }

Dims detail::unflattened(int64_t position, const Dims& shape) {
  if (position < 0 || position >= shape.product()) {
    fail<IndexError>("there is no element {} in a tensor of shape {}.", position, shape);
  }
  Dims index = shape;
  for (int64_t d = shape.size() - 1; d >= 0; --d) {
    index[d] = position % shape[d];
    position /= shape[d];
  }
  return index;
}

Tensor2D mm(const Tensor2DView& a, const Tensor2DView& b) {
  return Tensor2D(mm(plain(a), plain(b)));
}

Tensor3D bmm(const Tensor3DView& a, const Tensor3DView& b) {
  return Tensor3D(bmm(plain(a), plain(b)));
}

Tensor3D bmm_add(const Tensor3DView& a, const Tensor3DView& b, const Tensor& addend) {
  return Tensor3D(bmm_add(plain(a), plain(b), addend));
}

}  // namespace wick
