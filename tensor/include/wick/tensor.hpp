// Tensor: a handle to a strided view of some memory, and to its node on the autograd tape.
//
// Copying a Tensor copies the handle, as in PyTorch; `clone` copies the elements. For the same
// reason `const` protects the handle and not the elements, so in-place ops (their names end in
// an underscore) are const members. Names and meanings are PyTorch's unless a comment says more.
//
// Read next: core/layout.hpp for what "strided" means, then ops/unary.cpp for a whole op.
#pragma once

#include <functional>
#include <iosfwd>
#include <memory>
#include <optional>
#include <vector>
#include <wick/abi.hpp>
#include <wick/device.hpp>
#include <wick/dims.hpp>
#include <wick/dtype.hpp>
#include <wick/error.hpp>
#include <wick/scalar.hpp>

namespace wick {

struct TensorImpl;
struct ValuesAndIndices;
class HookHandle;
class Operand;

// start:stop:step, as in NumPy. Ends may be left out, be negative, or lie outside the tensor.
struct Slice {
  std::optional<int64_t> start{};
  std::optional<int64_t> stop{};
  int64_t step = 1;
  bool includes_stop = false;  // take the element at stop too
  bool follows_ends = false;   // walk backwards if stop lies before start

  // inclusive(0, 2) picks 0, 1, 2.
  static Slice inclusive(int64_t first, int64_t last, int64_t step = 1) {
    return {.start = first, .stop = last, .step = step, .includes_stop = true};
  }
  // between(0, 2) picks 0, 1, and between(2, 0) picks 2, 1.
  static Slice between(int64_t start, int64_t stop) {
    return {.start = start, .stop = stop, .follows_ends = true};
  }
};

// Options for `var` and `std`.
struct VarianceOptions {
  // An integer that refuses a bool, or x.var(0, {true}) would set it and leave `keepdim` false.
  struct Correction {
    template <Integer T>
    Correction(T count) : value(static_cast<int64_t>(count)) {}
    operator int64_t() const { return value; }  // the count
    int64_t value;
  };

  Correction correction = 1;  // the sum of squares is divided by n - correction
  bool keepdim = false;
};

// Options for a backward pass.
struct BackwardOptions {
  std::optional<bool> retain_graph{};  // keep the saved tensors; by default, if create_graph
  bool create_graph = false;           // record the backward pass, for higher derivatives
};

// An array of up to 8 dimensions, with one dtype, on one device. A negative `dim` argument counts
// from the last dimension.
class Tensor {
 public:
  Tensor() = default;  // undefined, like Python's None
  explicit Tensor(std::shared_ptr<TensorImpl> impl) : impl_(std::move(impl)) {}
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  ~Tensor() = default;

  // `a = b` rebinds the handle. Rebinding a temporary would do nothing, so `a[0] = b` writes.
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & noexcept = default;
  Tensor& operator=(const Operand& values) &&;

  // ---- Properties (tensor.cpp) ----

  bool defined() const { return impl_ != nullptr; }  // if not, nearly every other member throws
  const Dims& shape() const;                         // the size of each dimension
  const Dims& strides() const;                       // in elements; may be zero or negative
  int64_t dim() const { return shape().size(); }     // the rank: 2 for a matrix, 0 for a number
  int64_t size(int64_t dim) const;  // of one dimension; size(-1) is that of the last
  int64_t numel() const { return shape().product(); }  // how many elements it has
  DType dtype() const;                                 // the type of each element
  Device device() const;                               // where the elements are
  bool is_contiguous() const;  // whether they lie in row-major order, with no gaps
  uint64_t id() const;         // its number in a Trace; see reset_tensor_ids

  // Whether two handles refer to the same tensor, and whether two tensors share a storage, as a
  // view and its base do. To compare elements, use `equal`.
  bool is_same(const Tensor& other) const { return impl_ == other.impl_; }
  bool shares_storage(const Tensor& other) const;

  // ---- Values on the host (ops/transfer.cpp). A read waits for the device. ----

  // The only element, as a T. Throws ValueError if T is an integer that cannot hold it, or is real
  // and would lose an imaginary part.
  template <Number T>
  T item() const {
    T value{};
    read_item(&value, dtype_of<T>());
    return value;
  }

  // One element, by an index for each dimension. Negative ones count from the end.
  template <Number T>
  T get(const Dims& index) const {
    return element(index).template item<T>();
  }
  void set(const Dims& index, Scalar value) const;

  // Every element in row-major order, converted as by `to`.
  template <Number T>
  std::vector<T> to_vector() const {
    if constexpr (std::same_as<T, bool>) {  // vector<bool> packs bits
      const auto bytes = to(DType::bool_).to_vector<std::uint8_t>();
      return {bytes.begin(), bytes.end()};
    } else {
      std::vector<T> values(static_cast<size_t>(numel()));
      read(values.data(), dtype_of<T>());
      return values;
    }
  }

  // Writes numel() elements of type `as` to `destination`, in row-major order.
  void read(void* destination, DType as) const;

  // The address of the first element of a CPU tensor; follow strides() from there. Ask for a
  // `const T` to read only. Otherwise this counts as a write, made at the time of the call.
  template <class T>
  T* data_ptr() const {
    return static_cast<T*>(expose(dtype_of<std::remove_const_t<T>>(), !std::is_const_v<T>));
  }

  // ---- Copies (ops/transfer.cpp). All but `clone` return this tensor if nothing changes. ----

  Tensor clone() const;       // new memory with the same values; gradients flow back through it
  Tensor contiguous() const;  // in row-major order, with no gaps
  // In another dtype, or on another device. Gradients flow back across either.
  Tensor to(DType dtype) const;
  Tensor to(Device device) const;
  Tensor cpu() const { return to(Device::cpu()); }
  Tensor cuda(int index = 0) const { return to(Device::cuda(index)); }

  // ---- Views (ops/views.cpp). They share memory with this tensor. ----

  // x[i] is select(0, i).
  template <Integer T>
  Tensor operator[](T index) const {
    return select(0, static_cast<int64_t>(index));
  }

  Tensor select(int64_t dim, int64_t index) const;      // one index; the dimension goes away
  Tensor slice(int64_t dim, const Slice& slice) const;  // slice(1, {0, 6, 2}) is x[:, 0:6:2]
  Tensor narrow(int64_t dim, int64_t start, int64_t length) const;  // a slice that must fit
  Tensor flip(const Dims& dims) const;           // a negative stride, where PyTorch copies
  Tensor permute(const Dims& dims) const;        // dimension i of the result is dims[i] of this one
  Tensor transpose(int64_t a, int64_t b) const;  // with a and b, swaps those two
  Tensor transpose() const;                      // with no arguments, reverses all dimensions
  Tensor t() const;                              // transpose(), for at most two dimensions
  Tensor squeeze() const;  // drops the dimensions of size 1: all of them, or those among `dims`
  Tensor squeeze(const Dims& dims) const;
  Tensor unsqueeze(int64_t dim = 0) const;  // inserts a dimension of size 1
  // Broadcasts: a dimension of size 1 grows, by a stride of 0. A size of -1 is left as it is.
  Tensor expand(const Dims& shape) const;
  Tensor expand_as(const Tensor& other) const { return expand(other.shape()); }
  // The same elements in another shape, of which one size may be -1. Throws if that needs a copy.
  Tensor view(const Dims& shape) const;
  Tensor view_as(const Tensor& other) const { return view(other.shape()); }
  // The same, but a copy if the strides allow no view. `flatten` joins a range of dimensions.
  Tensor reshape(const Dims& shape) const;
  Tensor flatten(int64_t start_dim = 0, int64_t end_dim = -1) const;
  // Any layout over a contiguous tensor's elements; `offset` counts from its first.
  Tensor as_strided(const Dims& shape, const Dims& strides, int64_t offset = 0) const;
  // The elements [i, i + offset] of two dimensions, which become a new last one.
  Tensor diagonal(int64_t offset = 0, int64_t dim1 = 0, int64_t dim2 = 1) const;
  Tensor real() const;  // the real part of a complex tensor; any other gives itself
  Tensor imag() const;  // the imaginary part; only a complex tensor has one

  // ---- Splitting, which gives views, and rearranging, which copies (ops/assemble.cpp) ----

  // Along `dim`: pieces of one size, of given sizes, or at most `chunks`. The last may be short.
  std::vector<Tensor> split(int64_t size, int64_t dim = 0) const;
  std::vector<Tensor> split_with_sizes(const std::vector<int64_t>& sizes, int64_t dim = 0) const;
  std::vector<Tensor> chunk(int64_t chunks, int64_t dim = 0) const;
  std::vector<Tensor> unbind(int64_t dim = 0) const;  // select(dim, i) for each i
  // Tiles the tensor: [a b] twice is [a b a b]. With `repeat_interleave` it is [a a b b].
  Tensor repeat(const Dims& repeats) const;
  Tensor repeat_interleave(int64_t repeats, Dim dim) const;
  Tensor repeat_interleave(int64_t repeats) const {
    return flatten().repeat_interleave(repeats, 0);
  }
  // Shifts the elements, and those that fall off one end come back at the other. With no
  // dimensions, it goes through them in row-major order.
  Tensor roll(const Dims& shifts, const Dims& dims = {}) const;
  // A matrix's diagonal, or its lower or upper triangle. `diag` also makes a matrix from a vector.
  Tensor diag(int64_t diagonal = 0) const;
  Tensor tril(int64_t diagonal = 0) const;
  Tensor triu(int64_t diagonal = 0) const;

  // ---- Writes (ops/write.cpp) ----
  //
  // The right side is broadcast to this tensor's shape, and may overlap it: the result is as if
  // it had been copied first. Only `copy_` accepts a source on another device.

  Tensor copy_(const Operand& source) const;  // converts to this tensor's dtype
  Tensor fill_(Scalar value) const;           // every element becomes `value`
  Tensor zero_() const { return fill_(0); }   // every element becomes 0
  // Each stores the result of the op of that name. A leaf that requires grad needs a NoGradGuard.
  Tensor add_(const Operand& other) const;
  Tensor sub_(const Operand& other) const;
  Tensor mul_(const Operand& other) const;
  Tensor div_(const Operand& other) const;
  Tensor relu_() const;
  Tensor clamp_(std::optional<Scalar> min, std::optional<Scalar> max = {}) const;
  Tensor masked_fill_(const Tensor& mask, const Operand& value) const;

  // These write to a named tensor, or through a view such as x[0]. They refuse the const
  // temporary that x[index] gives: it is a copy, so the write would be lost.
  // clang-format off
  Tensor operator+=(const Operand& other) const& { return add_(other); }
  Tensor operator+=(const Operand& other) && { return add_(other); }
  Tensor operator+=(const Operand& other) const&& = delete;
  Tensor operator-=(const Operand& other) const& { return sub_(other); }
  Tensor operator-=(const Operand& other) && { return sub_(other); }
  Tensor operator-=(const Operand& other) const&& = delete;
  Tensor operator*=(const Operand& other) const& { return mul_(other); }
  Tensor operator*=(const Operand& other) && { return mul_(other); }
  Tensor operator*=(const Operand& other) const&& = delete;
  Tensor operator/=(const Operand& other) const& { return div_(other); }
  Tensor operator/=(const Operand& other) && { return div_(other); }
  Tensor operator/=(const Operand& other) const&& = delete;
  // clang-format on

  // ---- Indexing by tensors (ops/indexing.cpp) ----

  // Rows picked by integers (negative ones count from the end), or elements picked by a bool
  // mask. The result is a copy, and const so that `x[index] = v` does not compile.
  const Tensor operator[](const Tensor& index) const;  // NOLINT(readability-const-return-type)

  // x[index] = values, or += with `accumulate`. Where an index repeats, the last write wins.
  Tensor index_put_(const Tensor& index, const Operand& values, bool accumulate = false) const;

  // The slices along `dim` that `index` lists, and a copy with `source` added to those slices.
  Tensor index_select(int64_t dim, const Tensor& index) const;
  Tensor index_add(int64_t dim, const Tensor& index, const Tensor& source) const;
  // For dim 0, `gather` gives y[i][j] = x[index[i][j]][j]. The others give a copy of x with
  // source[i][j] written or added there. Where an index repeats, the last write wins.
  Tensor gather(int64_t dim, const Tensor& index) const;
  Tensor scatter(int64_t dim, const Tensor& index, const Operand& source) const;
  Tensor scatter_add(int64_t dim, const Tensor& index, const Tensor& source) const;
  Tensor nonzero() const;  // a row of indices for each element that is not 0; waits for the device

  // ---- Elementwise functions (ops/unary.cpp, ops/binary.cpp, ops/compare.cpp) ----

  Tensor abs() const;         // |x|; of a complex number, its magnitude
  Tensor neg() const;         // -x
  Tensor sign() const;        // -1, 0 or 1; 0 for NaN
  Tensor floor() const;       // rounds down; like all rounding, it has a gradient of 0
  Tensor ceil() const;        // rounds up
  Tensor round() const;       // halves go to the even neighbour
  Tensor square() const;      // x * x
  Tensor reciprocal() const;  // 1 / x
  Tensor sqrt() const;        // NaN for x < 0; its derivative is infinite at 0
  Tensor rsqrt() const;       // 1 / sqrt(x)
  Tensor exp() const;         // e^x
  Tensor expm1() const;       // e^x - 1, accurate near 0
  Tensor log() const;         // to base e: -inf at 0, and NaN below
  Tensor log1p() const;       // log(1 + x), accurate near 0
  Tensor log2() const;        // log(x) / log(2)
  Tensor log10() const;       // log(x) / log(10)
  // Angles are in radians. `asin` and `acos` give NaN outside [-1, 1].
  Tensor sin() const;
  Tensor cos() const;
  Tensor tan() const;
  Tensor asin() const;
  Tensor acos() const;
  Tensor atan() const;

  Tensor sinh() const;     // (e^x - e^-x) / 2
  Tensor cosh() const;     // (e^x + e^-x) / 2
  Tensor tanh() const;     // sinh(x) / cosh(x), which lies between -1 and 1
  Tensor sigmoid() const;  // 1 / (1 + e^-x)
  Tensor erf() const;      // the error function; (1 + erf(x / sqrt(2))) / 2 is the normal CDF
  Tensor relu() const;     // max(x, 0); NaN stays NaN
  Tensor conj() const;     // a - bi for a + bi
  Tensor pow(const Operand& exponent) const;  // x^exponent
  // Each element, limited to [min, max]. Either bound may be left out, as {}.
  Tensor clamp(std::optional<Scalar> min, std::optional<Scalar> max = {}) const;
  // `value` where the bool mask is true, and x elsewhere.
  Tensor masked_fill(const Tensor& mask, const Operand& value) const;
  // By default, the infinities become the dtype's greatest and least finite values.
  Tensor nan_to_num(double nan = 0, std::optional<double> posinf = {},
                    std::optional<double> neginf = {}) const;
  Tensor logical_not() const;  // x == 0, as bools
  Tensor bitwise_not() const;  // ~x, for integers and bools
  Tensor isnan() const;        // x != x, as bools
  Tensor isinf() const;        // true for both infinities, and false for NaN
  Tensor isfinite() const;     // neither infinite nor NaN

  // ---- Reductions (ops/reduce.cpp, ops/statistics.cpp) ----
  //
  // With no argument they reduce every dimension. An empty list of dimensions reduces none.
  // `keepdim` leaves each reduced dimension with a size of 1, so that the result broadcasts.

  Dims all_dims() const;                          // 0, 1, ..., dim() - 1
  Tensor sum() const { return sum(all_dims()); }  // integers and bools give int64
  Tensor sum(const Dims& dims, bool keepdim = false) const;
  Tensor mean() const { return mean(all_dims()); }  // the sum over the count
  Tensor mean(const Dims& dims, bool keepdim = false) const;
  Tensor prod() const { return prod(all_dims()); }  // the product; 1 for no elements
  Tensor prod(const Dims& dims, bool keepdim = false) const;
  Tensor amax() const { return amax(all_dims()); }  // the largest; ties share the gradient
  Tensor amax(const Dims& dims, bool keepdim = false) const;
  Tensor amin() const { return amin(all_dims()); }  // the smallest; ties share the gradient
  Tensor amin(const Dims& dims, bool keepdim = false) const;
  Tensor any() const { return any(all_dims()); }  // whether some element is not 0
  Tensor any(const Dims& dims, bool keepdim = false) const;
  Tensor all() const { return all(all_dims()); }  // whether no element is 0
  Tensor all(const Dims& dims, bool keepdim = false) const;
  Tensor var() const { return var(all_dims()); }  // sum (x - mean)^2 / (n - correction)
  Tensor var(const Dims& dims, VarianceOptions options = {}) const;
  Tensor std() const { return this->std(all_dims()); }  // the square root of `var`
  Tensor std(const Dims& dims, VarianceOptions options = {}) const;
  Tensor logsumexp() const { return logsumexp(all_dims()); }  // log sum e^x, without overflow
  Tensor logsumexp(const Dims& dims, bool keepdim = false) const;
  Tensor norm(double p = 2) const { return norm(p, all_dims()); }  // see vector_norm
  Tensor norm(double p, const Dims& dims, bool keepdim = false) const;
  Tensor sum_to_size(const Dims& shape) const;  // undoes a broadcast

  // In x.sum(0, 1), C++ would take the 1 for `keepdim`. Write x.sum({0, 1}).
  // clang-format off
  template <Integer T> void sum(const Dims&, T) const = delete;
  template <Integer T> void mean(const Dims&, T) const = delete;
  template <Integer T> void prod(const Dims&, T) const = delete;
  template <Integer T> void amax(const Dims&, T) const = delete;
  template <Integer T> void amin(const Dims&, T) const = delete;
  template <Integer T> void any(const Dims&, T) const = delete;
  template <Integer T> void all(const Dims&, T) const = delete;
  template <Integer T> void logsumexp(const Dims&, T) const = delete;
  template <Integer T> void norm(double, const Dims&, T) const = delete;
  // clang-format on

  // ---- Along one dimension (ops/rows.cpp). NaN counts as the largest value. ----

  Tensor argmax() const;  // an index into flatten(); of ties, the first
  Tensor argmax(Dim dim, bool keepdim = false) const;
  Tensor argmin() const;  // NaN wins here too, as it does in min
  Tensor argmin(Dim dim, bool keepdim = false) const;
  Tensor max() const { return amax(); }  // with a dimension, also where each maximum is
  ValuesAndIndices max(Dim dim, bool keepdim = false) const;
  Tensor min() const { return amin(); }  // with a dimension, also where each minimum is
  ValuesAndIndices min(Dim dim, bool keepdim = false) const;
  ValuesAndIndices sort(Dim dim = -1, bool descending = false) const;         // always stable
  ValuesAndIndices topk(int64_t k, Dim dim = -1, bool largest = true) const;  // in sorted order
  Tensor cumsum(Dim dim) const;       // running sums: [a, a + b, a + b + c]
  Tensor cumprod(Dim dim) const;      // running products: [a, ab, abc]
  Tensor softmax(Dim dim) const;      // e^x / sum e^x: scores become probabilities
  Tensor log_softmax(Dim dim) const;  // x - logsumexp(x): finite where softmax rounds to 0

  Tensor matmul(const Tensor& other) const;  // matrix multiplication; ops.hpp has the shapes

  // ---- Gradients (autograd/tape.cpp, autograd/backward.cpp) ----

  bool requires_grad() const;                          // whether ops on it are recorded on the tape
  Tensor requires_grad_(bool required = true) const&;  // only a leaf can be frozen
  Tensor requires_grad_(bool required = true) && {     // leaves no second handle behind
    requires_grad_(required);
    return std::move(*this);
  }
  bool is_leaf() const;                     // whether no recorded op made it, as for a parameter
  Tensor detach() const;                    // a view that is off the tape: no gradient flows back
  Tensor grad() const;                      // undefined until a backward pass reaches this tensor
  void set_grad(const Tensor& grad) const;  // stores a copy; Tensor() clears it
  void retain_grad() const;                 // keeps a grad() even if this tensor is not a leaf

  // Adds to the grad() of every leaf that this tensor depends on. If it throws, none changes.
  // Unless this tensor has one element, give the gradient of the loss with respect to it.
  void backward(const BackwardOptions& options = {}) const;
  void backward(const Tensor& gradient, const BackwardOptions& options = {}) const;

  // `hook` sees this tensor's gradient and returns a replacement, or Tensor() to keep it.
  HookHandle register_hook(std::function<Tensor(const Tensor&)> hook) const;

  // The implementation (tensor_impl.hpp). `impl` throws if this tensor is undefined.
  TensorImpl& impl() const {
    if (!impl_) throw_undefined();
    return *impl_;
  }
  const std::shared_ptr<TensorImpl>& handle() const { return impl_; }

 private:
  Tensor element(const Dims& index) const;  // a checked 0-dim view
  [[noreturn]] static void throw_undefined();
  void read_item(void* destination, DType as) const;  // throws if the value does not fit
  void* expose(DType as, bool writable) const;

  std::shared_ptr<TensorImpl> impl_;
};

// The elements that were picked, and their int64 positions along the dimension.
struct ValuesAndIndices {
  Tensor values;
  Tensor indices;
};

// A tensor or a number. It spares each binary op three overloads.
class Operand {
 public:
  Operand(Tensor tensor) : tensor_(std::move(tensor)) { tensor_.impl(); }  // throws if undefined
  Operand(Scalar scalar) : scalar_(scalar) {}
  template <Number T>
  Operand(T number) : scalar_(number) {}

  bool is_tensor() const { return tensor_.defined(); }  // false for a number
  const Tensor& tensor() const { return tensor_; }      // undefined for a number
  const Scalar& scalar() const { return scalar_; }      // 0 for a tensor

 private:
  Tensor tensor_;
  Scalar scalar_;
};

// A hook stays until `remove` is called, whether or not its handle lives.
class HookHandle {
 public:
  using Hook = std::function<Tensor(const Tensor&)>;  // as register_hook takes it
  explicit HookHandle(std::weak_ptr<Hook> hook) : hook_(std::move(hook)) {}
  void remove() const;  // later backward passes do not call the hook

 private:
  std::weak_ptr<Hook> hook_;
};

namespace detail {

void require_this_library(const Tensor& x);  // throws if another copy of Wick made x
Tensor unshared(Tensor x);  // x itself if its elements are not shared, and otherwise a copy

}  // namespace detail

// Restarts tensor ids at 0, so that a program's traces are reproducible.
void reset_tensor_ids();

// The values as text, shortened if there are many. It waits for the device.
std::string to_string(const Tensor& tensor);
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

}  // namespace wick
