// Tensor2D and Tensor3D: tensors whose rank is in their type, and which copy like values.
//
// They are a thin layer. Each is a Tensor, so it goes into every op and module and onto the
// tape. What they add:
//
//   Tensor2D m(2, 3, 0.0f);       // a function that takes one needs no check of the rank
//   m(1, 2) = 5;                  // elements by reference, checked
//   Tensor2D copy = m;            // a deep copy, and a differentiable one
//   Tensor2DView view = m;        // no copy: writes reach m, until m is assigned anew
//   Tensor2D p = matmul(m, m.transpose()) + 1;    // arithmetic keeps the rank
#pragma once

#include <cmath>
#include <compare>
#include <wick/ops.hpp>
#include <wick/random.hpp>

namespace wick {

// A reference to one element of a CPU tensor. Writes to the element are recorded on the tape, and
// so is its use as an operand, as in t * m(0, 0).
//
// It also converts to a double, which carries no gradient, as with `item`. Arithmetic such as
// 2 * m(0, 0) gives a double too, and therefore throws if the element requires a gradient. Reading
// an integer past 2^53 throws: use `get`.
class ElementRef {
 public:
  ElementRef(Tensor tensor, const Dims& index);  // throws if it is out of range or not on the CPU
  ElementRef(const ElementRef&) = default;
  ~ElementRef() = default;

  operator double() const;   // reads the element
  operator Operand() const;  // a 0-dim tensor if the element needs a gradient, and else its value

  // Each writes to the element.
  ElementRef& operator=(Scalar value) {
    tensor_.set(index_, value);
    return *this;
  }
  ElementRef& operator=(const ElementRef& other);  // copies the value
  ElementRef& operator+=(const Operand& value);
  ElementRef& operator-=(const Operand& value);
  ElementRef& operator*=(const Operand& value);
  ElementRef& operator/=(const Operand& value);

  double constant() const;  // reads the element, and throws if that would drop a gradient

  // An element converts to two types, so between two elements the compiler could not choose.
  auto operator<=>(const ElementRef& other) const { return double{*this} <=> double{other}; }
  bool operator==(const ElementRef& other) const { return double{*this} == double{other}; }

 private:
  template <class Formula>
  ElementRef& update(Formula formula, const Operand& value);

  Tensor tensor_;
  Dims index_;
};

namespace detail {

const Tensor& with_rank(const Tensor& x, int64_t rank);  // x, or throws ShapeError
Tensor deep_copy(const Tensor& x);
Tensor owned(Tensor x);  // x itself if its elements are not shared, and otherwise a deep copy
void copy_exactly(const Tensor& to, const Tensor& from);
Dims unflattened(int64_t position, const Dims& shape);  // 5 in [2, 3] is (1, 2)

}  // namespace detail

template <int Rank>
class Ranked;

// Shares another tensor's elements, and keeps them alive. Copying a view makes another view.
template <int Rank>
class RankedView : public Tensor {
 public:
  explicit RankedView(const Tensor& x) : Tensor(detail::with_rank(x, Rank)) {}
  RankedView(const RankedView&) = default;
  RankedView(RankedView&&) noexcept = default;
  ~RankedView() = default;

  // As for Tensor: assigning to a name rebinds it, and to a temporary such as m.transpose() writes.
  RankedView& operator=(const RankedView&) & = default;
  RankedView& operator=(RankedView&&) & noexcept = default;
  RankedView& operator=(const Operand& values) && {
    Tensor(*this).operator=(values);
    return *this;
  }

  // The sizes of [rows, cols], or of [batch_size, rows, cols].
  int64_t rows() const { return size(-2); }
  int64_t cols() const { return size(-1); }
  int64_t batch_size() const
    requires(Rank == 3)
  {
    return size(0);
  }

  // The element m(i, j), or t(b, i, j). Throws IndexError if it is out of range.
  template <Integer... Index>
    requires(sizeof...(Index) == Rank)
  ElementRef operator()(Index... index) const {
    return {*this, {static_cast<int64_t>(index)...}};
  }

  // Element number `position`, counting in row-major order. For a row, use select(0, i).
  template <Integer Index>
  ElementRef operator[](Index position) const {
    return {*this, detail::unflattened(static_cast<int64_t>(position), shape())};
  }

  // Rows picked by integers, or elements by a mask, as for any Tensor.
  // NOLINTNEXTLINE(readability-const-return-type): see Tensor's
  const Tensor operator[](const Tensor& index) const { return Tensor::operator[](index); }

  // Unlike copy_, this neither broadcasts nor crosses devices.
  void copy_from(const Tensor& source) const { detail::copy_exactly(*this, source); }

  // Like Tensor's members, but the rank stays in the type. Only `transpose` shares the elements.
  Ranked<Rank> clone() const { return Ranked<Rank>(Tensor::clone()); }
  Ranked<Rank> to(Device device) const { return Ranked<Rank>(Tensor::to(device)); }
  Ranked<Rank> to(DType dtype) const { return Ranked<Rank>(Tensor::to(dtype)); }
  Ranked<Rank> cpu() const { return to(Device::cpu()); }
  Ranked<Rank> cuda(int index = 0) const { return to(Device::cuda(index)); }
  RankedView transpose() const { return RankedView(Tensor::transpose()); }
  RankedView transpose(int64_t a, int64_t b) const { return RankedView(Tensor::transpose(a, b)); }
};

// Owns its elements. It is float32 unless it was made from a tensor of another dtype.
template <int Rank>
class Ranked : public RankedView<Rank> {
 public:
  Ranked() : Ranked(empty(Dims::filled(Rank, 0))) {}
  // Takes over the elements of a temporary, and copies elements that are shared.
  explicit Ranked(Tensor x) : RankedView<Rank>(detail::owned(std::move(x))) {}
  Ranked(const RankedView<Rank>& view) : RankedView<Rank>(detail::deep_copy(view)) {}

  Ranked(int64_t rows, int64_t cols, Scalar fill = 0, Device device = current_device())
    requires(Rank == 2)
      : Ranked(full({rows, cols}, fill, {DType::float32, device})) {}
  Ranked(int64_t batch, int64_t rows, int64_t cols, Scalar fill = 0,
         Device device = current_device())
    requires(Rank == 3)
      : Ranked(full({batch, rows, cols}, fill, {DType::float32, device})) {}

  // Uniform in [0, 1).
  static Ranked random(int64_t rows, int64_t cols, Device device = current_device())
    requires(Rank == 2)
  {
    return Ranked(rand({rows, cols}, {.device = device}));
  }
  static Ranked random(int64_t batch, int64_t rows, int64_t cols, Device device = current_device())
    requires(Rank == 3)
  {
    return Ranked(rand({batch, rows, cols}, {.device = device}));
  }

  Ranked(const Ranked& other) : RankedView<Rank>(detail::deep_copy(other)) {}
  Ranked(Ranked&&) noexcept = default;
  Ranked& operator=(const Ranked& other) & { return *this = Ranked(other); }
  Ranked& operator=(Ranked&&) & noexcept = default;
  Ranked& operator=(Tensor x) & { return *this = Ranked(std::move(x)); }  // checks the rank
  ~Ranked() = default;
};

// A matrix and a batch of matrices, which own their elements; and views of them.
using Tensor2D = Ranked<2>;
using Tensor3D = Ranked<3>;
using Tensor2DView = RankedView<2>;
using Tensor3DView = RankedView<3>;

namespace detail {

// The rank that an operand's type promises: 0 for a number, -1 for anything else.
template <class T>
constexpr int rank_in_type() {
  if (std::derived_from<T, RankedView<2>>) return 2;
  if (std::derived_from<T, RankedView<3>>) return 3;
  return Number<T> || std::same_as<T, Scalar> || std::same_as<T, ElementRef> ? 0 : -1;
}

template <class A, class B>
concept RankedOperands =
    rank_in_type<A>() >= 0 && rank_in_type<B>() >= 0 && rank_in_type<A>() + rank_in_type<B>() > 0;

// The operands are two elements, or an element and a number.
template <class A, class B>
concept ElementOperands = (std::same_as<A, ElementRef> && (std::same_as<B, A> || Number<B>)) ||
                          (Number<A> && std::same_as<B, ElementRef>);

inline double constant(const ElementRef& x) { return x.constant(); }
auto constant(Number auto x) { return x; }

template <class A, class B>
using Broadcast =
    Ranked<(rank_in_type<A>() > rank_in_type<B>() ? rank_in_type<A>() : rank_in_type<B>())>;

}  // namespace detail

// Between ranked tensors and numbers, the result has the higher rank in its type. With a plain
// Tensor on either side the rank is unknown, so the operators of ops.hpp apply.
// clang-format off
template <class A, class B> requires detail::RankedOperands<A, B>
auto operator+(const A& a, const B& b) {
  return detail::Broadcast<A, B>(add(a, b));
}
template <class A, class B> requires detail::RankedOperands<A, B>
auto operator-(const A& a, const B& b) {
  return detail::Broadcast<A, B>(sub(a, b));
}
template <class A, class B> requires detail::RankedOperands<A, B>
auto operator*(const A& a, const B& b) {
  return detail::Broadcast<A, B>(mul(a, b));
}
template <class A, class B> requires detail::RankedOperands<A, B>
auto operator/(const A& a, const B& b) {
  return detail::Broadcast<A, B>(div(a, b));
}

// With no tensor on either side, the result is a plain number.
template <class A, class B> requires detail::ElementOperands<A, B>
auto operator+(const A& a, const B& b) { return detail::constant(a) + detail::constant(b); }
template <class A, class B> requires detail::ElementOperands<A, B>
auto operator-(const A& a, const B& b) { return detail::constant(a) - detail::constant(b); }
template <class A, class B> requires detail::ElementOperands<A, B>
auto operator*(const A& a, const B& b) { return detail::constant(a) * detail::constant(b); }
template <class A, class B> requires detail::ElementOperands<A, B>
auto operator/(const A& a, const B& b) { return detail::constant(a) / detail::constant(b); }
// clang-format on

// Negation, pow and atan2 of elements give plain numbers too.
inline double operator-(const ElementRef& x) { return -x.constant(); }
inline double pow(const ElementRef& a, const ElementRef& b) {
  return std::pow(a.constant(), b.constant());
}
inline double atan2(const ElementRef& y, const ElementRef& x) {
  return std::atan2(y.constant(), x.constant());
}

// Negation keeps the rank in the type too.
template <int Rank>
Ranked<Rank> operator-(const RankedView<Rank>& x) {
  return Ranked<Rank>(x.neg());
}

// A batched matmul if either side is a batch, and otherwise one matrix.
template <int A, int B>
Ranked<(A > B ? A : B)> matmul(const RankedView<A>& a, const RankedView<B>& b) {
  return Ranked<(A > B ? A : B)>(a.matmul(b));
}

// The matmuls of ops.hpp, with their ranks checked by the compiler.
Tensor2D mm(const Tensor2DView& a, const Tensor2DView& b);
Tensor3D bmm(const Tensor3DView& a, const Tensor3DView& b);
Tensor3D bmm_add(const Tensor3DView& a, const Tensor3DView& b, const Tensor& addend);

}  // namespace wick
