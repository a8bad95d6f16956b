// Creating tensors. Sequences such as `arange` are computed on the device: an `iota` instruction
// writes 0, 1, 2, ..., and a formula turns those indices into the values.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "pointwise.hpp"
#include "scalar_math.hpp"

namespace wick {

namespace {

Tensor allocate(const Dims& shape, const TensorOptions& options, DType natural) {
  return make_tensor(shape, options.dtype.value_or(natural),
                     options.device.value_or(current_device()));
}

Tensor finish(const Op& op, const Tensor& y, const TensorOptions& options) {
  return op.result(y.requires_grad_(options.requires_grad));
}

Tensor filled(const char* name, const Dims& shape, Scalar value, const TensorOptions& options,
              DType natural) {
  const Op op(name);
  return finish(op, allocate(shape, options, natural).fill_(value), options);
}

Tensor count_to(int64_t n, const TensorOptions& options) {
  Tensor counts = allocate({n}, {.device = options.device}, DType::int64);
  emit(Opcode::iota, view_of(counts), {});
  return counts;
}

int64_t arange_length(const Scalar& start, const Scalar& end, const Scalar& step, bool integral) {
  // Doubles cannot tell large neighbouring integers apart, so integers are subtracted exactly.
  const auto value = [&](const Scalar& x) {
    return integral ? static_cast<long double>(x.integer()) : x.real();
  };
  const long double steps = integral ? (value(end) - value(start)) / value(step)
                                     : (end.real() - start.real()) / step.real();
  if (!(steps >= 0 && steps <= kMaxElements)) {
    fail<ValueError>("steps of {} do not lead from {} to {} within the limit of 2^48.", step, start,
                     end);
  }
  return static_cast<int64_t>(std::ceil(steps));
}

// Uploads the values as T, the widest type of their kind. The device then converts them.
template <class T>
Tensor upload_as(DType stored_as, const NestedList& list, const TensorOptions& options) {
  std::vector<T> values;
  for (const Scalar& value : list.values()) {
    if constexpr (std::same_as<T, int64_t>) {
      values.push_back(value.integer());
    } else {
      values.push_back(scalar::convert<T>(scalar::Complex<double>{value.real(), value.imag()}));
    }
  }
  return from_host(values.data(), values.size(), stored_as, list.shape(), options);
}

Tensor vector_of(const NestedList& values, int64_t new_dim, const TensorOptions& options) {
  if (values.shape().size() != 1) {
    fail<ShapeError>("a row or column needs a flat list, not one of shape {}.", values.shape());
  }
  const Tensor flat = tensor(values, {options.dtype, options.device});
  return flat.unsqueeze(new_dim).detach().requires_grad_(options.requires_grad);
}

}  // namespace

Tensor empty(const Dims& shape, const TensorOptions& options) {
  return allocate(shape, options, DType::float32).requires_grad_(options.requires_grad);
}

Tensor zeros(const Dims& shape, const TensorOptions& options) {
  return filled("zeros", shape, 0, options, DType::float32);
}

Tensor ones(const Dims& shape, const TensorOptions& options) {
  return filled("ones", shape, 1, options, DType::float32);
}

Tensor full(const Dims& shape, Scalar value, const TensorOptions& options) {
  return filled("full", shape, value, options, result_type_of(value));
}

Tensor full_lowest(const Dims& shape, const TensorOptions& options) {
  return full(shape, Scalar::lowest(options.dtype.value_or(DType::float32)), options);
}

Tensor full_highest(const Dims& shape, const TensorOptions& options) {
  return full(shape, Scalar::highest(options.dtype.value_or(DType::float32)), options);
}

Tensor empty_like(const Tensor& like, const TensorOptions& options) {
  return empty(like.shape(), options_like(like, options));
}

Tensor zeros_like(const Tensor& like, const TensorOptions& options) {
  return zeros(like.shape(), options_like(like, options));
}

Tensor ones_like(const Tensor& like, const TensorOptions& options) {
  return ones(like.shape(), options_like(like, options));
}

Tensor full_like(const Tensor& like, Scalar value, const TensorOptions& options) {
  return full(like.shape(), value, options_like(like, options));
}

Tensor arange(Scalar end, const TensorOptions& options) { return arange(0, end, 1, options); }

// Each element is start + i * step, so that rounding errors do not add up along the way.
Tensor arange(Scalar start, Scalar end, Scalar step, const TensorOptions& options) {
  const Op op("arange");
  require_real(result_type_of(start, end, step));
  const bool integral = start.is_integral() && end.is_integral() && step.is_integral();
  if (step.real() == 0) fail<ValueError>("the step cannot be 0.");
  const Tensor counts = count_to(arange_length(start, end, step, integral), options);
  const DType dtype = options.dtype.value_or(integral ? DType::int64 : DType::float32);
  if (integral && start.integer() == 0 && step.integer() == 1) {
    return finish(op, counts.to(dtype), options);
  }
  const auto formula = [](auto i, auto first, auto stride) { return first + i * stride; };
  const DType math = integral ? DType::int64 : DType::float64;
  return finish(op, evaluate(formula, math, dtype, counts, start, step), options);
}

// The second half counts back from the end, which makes both ends exact.
Tensor linspace(double start, double end, int64_t steps, const TensorOptions& options) {
  const Op op("linspace");
  const auto formula = [](auto i, auto first, auto last, auto gaps, auto stride) {
    return where(2 * i <= gaps, first + i * stride, last - (gaps - i) * stride);
  };
  const auto gaps = static_cast<double>(std::max<int64_t>(steps - 1, 1));
  const Tensor y = evaluate(formula, DType::float64, options.dtype.value_or(DType::float32),
                            count_to(steps, options), Scalar(start), Scalar(end), Scalar(gaps),
                            Scalar((end - start) / gaps));
  return finish(op, y, options);
}

Tensor eye(int64_t n, const TensorOptions& options) { return eye(n, n, options); }

// Starts from zeros, and writes ones through a view of the diagonal, whose stride is columns + 1.
Tensor eye_of_shape(const Dims& shape, const TensorOptions& options) {
  const Op op("eye");
  check_shape(shape);
  if (shape.size() != 2) fail<ShapeError>("{} is not the shape of a matrix.", shape);
  const Tensor y = zeros(shape, {options.dtype, options.device});
  y.as_strided({std::min(shape[0], shape[1])}, {shape[1] + 1}).fill_(1);
  return finish(op, y, options);
}

NestedList::NestedList(std::initializer_list<NestedList> items) {
  for (const NestedList& item : items) {
    if (item.shape_ != items.begin()->shape_) {
      fail<ShapeError>("tensor: the list is ragged: one item has shape {} and another {}.",
                       items.begin()->shape_, item.shape_);
    }
    values_.insert(values_.end(), item.values_.begin(), item.values_.end());
  }
  if (items.size() > 0) shape_ = items.begin()->shape_;
  shape_.insert(0, static_cast<int64_t>(items.size()));
}

Tensor tensor(const NestedList& values, const TensorOptions& options) {
  const Op op("tensor");
  const std::vector<Argument> numbers(values.values().begin(), values.values().end());
  const DType natural = numbers.empty() ? DType::float32 : result_type(numbers);
  TensorOptions chosen = options;
  chosen.dtype = options.dtype.value_or(natural);
  if (!is_floating(*chosen.dtype)) {
    for (const Scalar& value : values.values()) require_fits(value, *chosen.dtype);
  }
  if (is_complex(natural)) {
    return op.result(upload_as<scalar::Complex<double>>(DType::complex128, values, chosen));
  }
  return op.result(is_floating(natural) ? upload_as<double>(DType::float64, values, chosen)
                                        : upload_as<int64_t>(DType::int64, values, chosen));
}

Tensor row_vector(const NestedList& values, const TensorOptions& options) {
  return vector_of(values, 0, options);
}

Tensor column_vector(const NestedList& values, const TensorOptions& options) {
  return vector_of(values, 1, options);
}

// No queued instruction can refer to a new storage, so the upload need not wait for the queue.
Tensor from_host(const void* values, size_t count, DType stored_as, const Dims& shape,
                 const TensorOptions& options) {
  const Op op("from_vector");
  const Dims full_shape = infer_shape(shape, static_cast<int64_t>(count));
  const Tensor y = allocate(full_shape, {.device = options.device}, stored_as);
  if (count > 0) backend_for(y.device()).upload(view_of(y), values);
  return finish(op, y.to(options.dtype.value_or(stored_as)), options);
}

Tensor from_blob(void* data, DType dtype, const Dims& shape, const std::optional<Dims>& strides) {
  const Op op("from_blob");
  check_shape(shape);
  Layout layout{shape, strides.value_or(Layout::contiguous(shape).strides)};
  if (layout.strides.size() != shape.size()) {
    fail<ShapeError>("the shape {} and the strides {} differ in rank.", shape, layout.strides);
  }
  if (data == nullptr && layout.numel() > 0) fail<ValueError>("the pointer is null.");
  // With a negative stride, the lowest address is not that of the first element.
  const auto [begin, end] = layout.extent();
  layout.offset = -begin;
  auto storage = std::make_shared<Storage>(Device::cpu(), (end - begin) * size_of(dtype));
  storage->borrow(static_cast<std::byte*>(data) + begin * size_of(dtype));
  storage->expose(/*to_writes=*/true);  // the memory's owner can write, even if Wick may not
  return op.result(make_tensor({std::move(storage), dtype, layout}));
}

Tensor from_const_blob(const void* data, DType dtype, const Dims& shape,
                       const std::optional<Dims>& strides) {
  Tensor x = from_blob(const_cast<void*>(data), dtype, shape, strides);
  view_of(x).storage->make_read_only();
  return x;
}

}  // namespace wick
