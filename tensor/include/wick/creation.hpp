// Ways to make a tensor: constants, ranges, or from values on the host. See also random.hpp.
#pragma once

#include <wick/tensor.hpp>

namespace wick {

// By default the dtype is float32, unless the values imply another, and the device is
// current_device(). The `_like` functions take both defaults from their argument.
struct TensorOptions {
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  bool requires_grad = false;
};

// A new row-major tensor. The elements of `empty` are unspecified, so write them before any read.
Tensor empty(const Dims& shape, const TensorOptions& options = {});
Tensor zeros(const Dims& shape, const TensorOptions& options = {});
Tensor ones(const Dims& shape, const TensorOptions& options = {});
Tensor full(const Dims& shape, Scalar value, const TensorOptions& options = {});

// Filled with the least or the greatest finite value of the dtype.
Tensor full_lowest(const Dims& shape, const TensorOptions& options = {});
Tensor full_highest(const Dims& shape, const TensorOptions& options = {});

// With the shape of `like`, and unless the options say otherwise, its dtype and device.
Tensor empty_like(const Tensor& like, const TensorOptions& options = {});
Tensor zeros_like(const Tensor& like, const TensorOptions& options = {});
Tensor ones_like(const Tensor& like, const TensorOptions& options = {});
Tensor full_like(const Tensor& like, Scalar value, const TensorOptions& options = {});

// start, start + step, ... up to but not including `end`. Integers give int64.
Tensor arange(Scalar end, const TensorOptions& options = {});
Tensor arange(Scalar start, Scalar end, Scalar step = 1, const TensorOptions& options = {});

// `steps` evenly spaced values, with both ends among them.
Tensor linspace(double start, double end, int64_t steps, const TensorOptions& options = {});

// A matrix with ones on its diagonal and zeros elsewhere.
Tensor eye(int64_t n, const TensorOptions& options = {});
Tensor eye_of_shape(const Dims& shape, const TensorOptions& options);

// A rectangular `eye`. It is a template so that the {} in eye(3, {}) is not taken for 0 columns.
template <Integer T>
Tensor eye(int64_t rows, T columns, const TensorOptions& options = {}) {
  return eye_of_shape({rows, static_cast<int64_t>(columns)}, options);
}

// A number, or a braced list of NestedLists. It is one recursive type because, with an overload
// for each rank, C++ could not tell {{1.f}, {2.f}} from {1.f, 2.f}.
class NestedList {
 public:
  template <Number T>
  NestedList(T number) : values_{Scalar(number)} {}
  NestedList(std::initializer_list<NestedList> items);  // throws ShapeError if they are ragged

  const Dims& shape() const { return shape_; }  // {{1, 2, 3}, {4, 5, 6}} has [2, 3]
  const std::vector<Scalar>& values() const { return values_; }  // in row-major order

 private:
  Dims shape_;
  std::vector<Scalar> values_;
};

// As in PyTorch, the values' kind picks the dtype: bool, int64, float32 or complex64.
Tensor tensor(const NestedList& values, const TensorOptions& options = {});
inline Tensor tensor(const NestedList& values, Device device) {
  return tensor(values, {.device = device});
}

// A flat list as a matrix: [1, n], or [n, 1].
Tensor row_vector(const NestedList& values, const TensorOptions& options = {});
Tensor column_vector(const NestedList& values, const TensorOptions& options = {});

// A tensor with one element and no dimensions.
inline Tensor scalar_tensor(Scalar value, const TensorOptions& options = {}) {
  return full({}, value, options);
}

// Copies `count` row-major elements of type `stored_as`. One size in `shape` may be -1.
Tensor from_host(const void* values, size_t count, DType stored_as, const Dims& shape,
                 const TensorOptions& options = {});

// A copy of `values`, flat unless a shape is given. Its dtype is T's, so doubles give float64.
template <Number T>
Tensor from_vector(const std::vector<T>& values, const Dims& shape = {-1},
                   const TensorOptions& options = {}) {
  if constexpr (std::same_as<T, bool>) {  // vector<bool> packs bits
    const std::vector<std::uint8_t> bytes(values.begin(), values.end());
    return from_host(bytes.data(), bytes.size(), DType::bool_, shape, options);
  } else {
    return from_host(values.data(), values.size(), dtype_of<T>(), shape, options);
  }
}

// A CPU tensor over the caller's memory, which must outlive the tensor and its views. Strides count
// elements, and are row-major by default.
Tensor from_blob(void* data, DType dtype, const Dims& shape, const std::optional<Dims>& strides);
template <Number T>
Tensor from_blob(T* data, const Dims& shape, const std::optional<Dims>& strides = {}) {
  return from_blob(data, dtype_of<T>(), shape, strides);
}

// The same for const memory. Writing to that tensor, or to a view of it, is an error.
Tensor from_const_blob(const void* data, DType dtype, const Dims& shape,
                       const std::optional<Dims>& strides);
template <Number T>
Tensor from_blob(const T* data, const Dims& shape, const std::optional<Dims>& strides = {}) {
  return from_const_blob(data, dtype_of<T>(), shape, strides);
}

}  // namespace wick
