// Datasets that are held entirely on one device: Dataset for inputs and targets, and TensorDataset
// for any number of tensors. For data that does not fit in memory, see lazy_dataset.hpp.
//
//   for (auto [x, y] : train.batches(128, {.shuffle = true})) step(x, y);
//
// The row indices of a pass (batches.hpp) are kept on the device too, and each batch is gathered
// there, so a step neither uploads anything nor makes the host wait.
#pragma once

#include <array>
#include <span>
#include <wick/batches.hpp>

namespace wick::data {

struct Dataset;
using Batches = BatchesOf<Dataset>;  // what Dataset::batches returns
using Split = SplitOf<Dataset>;      // unpack it with auto [train, test]

// Inputs and targets, with a row for each sample.
struct Dataset {
  Tensor x;  // [n, ...]
  Tensor y;  // [n, ...]

  int64_t size() const;                         // n; throws if x and y disagree
  Device device() const { return x.device(); }  // where its batches are gathered
  Dataset rows(const Tensor& index) const;      // a copy of the rows that `index` lists

  // The batches, for a range-for loop. Every loop over the result is a new pass.
  Batches batches(int64_t batch_size, const BatchOptions& options = {}) const;

  Split split(double test_fraction) const;  // at random; every rank gets rank 0's split
  Split split_every(int64_t n) const;       // rows 0, n, 2n, ... are for testing
};

namespace detail {
int64_t common_rows(std::span<const Tensor> tensors);  // throws if their row counts differ

// The mean and the standard deviation of each column. A constant column's deviation is exactly 0.
std::pair<Tensor, Tensor> moments(const Tensor& x);
}  // namespace detail

// As Dataset, for N tensors:
//
//   data::TensorDataset train(x, y, weights);
//   for (auto [x, y, w] : train.batches(128)) step(x, y, w);
template <size_t N>
struct TensorDataset {
  template <std::convertible_to<Tensor>... Tensors>
    requires(sizeof...(Tensors) == N && N > 0)
  explicit TensorDataset(const Tensors&... each) : tensors{each...} {}

  // These behave as Dataset's methods do.
  int64_t size() const { return detail::common_rows(tensors); }
  Device device() const { return tensors[0].device(); }
  TensorDataset rows(const Tensor& index) const {
    TensorDataset picked = *this;
    for (Tensor& tensor : picked.tensors) tensor = tensor.index_select(0, index);
    return picked;
  }
  BatchesOf<TensorDataset> batches(int64_t batch_size, const BatchOptions& options = {}) const {
    return {*this, batch_size, options};
  }

  // Splits at random, or with every n-th row for testing.
  SplitOf<TensorDataset> split(double test_fraction) const {
    return detail::apply_split(*this, detail::split_rows(size(), device(), test_fraction));
  }
  SplitOf<TensorDataset> split_every(int64_t n) const {
    return detail::apply_split(*this, detail::split_rows_every(size(), device(), n));
  }

  // With tuple_size and tuple_element below, this enables the structured binding `auto [x, y, w]`.
  template <size_t I>
  Tensor get() const {
    return tensors[I];
  }

  std::array<Tensor, N> tensors;  // each [n, ...]
};

template <class... Tensors>
TensorDataset(const Tensors&...) -> TensorDataset<sizeof...(Tensors)>;
template <size_t N>
TensorDataset(const TensorDataset<N>&) -> TensorDataset<N>;

// Shifts and scales each column to mean 0 and variance 1. Fit it to the training rows alone, so
// that nothing about the test rows leaks into the model.
struct Standardizer {
  static Standardizer fit(const Tensor& x);  // [n, ...]; a constant column is only shifted
  Tensor operator()(const Tensor& x) const;  // (x - mean) / scale
  Tensor invert(const Tensor& z) const;      // back to the original units

  Tensor mean;
  Tensor scale;
};

// Reads the four IDX files of Fashion-MNIST, or of MNIST, gzipped or not, onto the current device.
// x is [n, 28, 28] float32 in 0..1, and y is [n] int64.
Split fashion_mnist(const std::string& folder);

}  // namespace wick::data

// NOLINTBEGIN(bugprone-std-namespace-modification): the standard allows these specializations
template <size_t N>
struct std::tuple_size<wick::data::TensorDataset<N>> : std::integral_constant<size_t, N> {};
template <size_t I, size_t N>
struct std::tuple_element<I, wick::data::TensorDataset<N>> : std::type_identity<wick::Tensor> {};
// NOLINTEND(bugprone-std-namespace-modification)
