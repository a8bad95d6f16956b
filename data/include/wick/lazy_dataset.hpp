// LazyDataset: samples that your function, the reader, loads one at a time, so that they need not
// fit in memory. It does the work of PyTorch's Dataset and DataLoader.
//
//   data::LazyDataset train(paths.size(), [&](int64_t i) {
//     Tensor x = load_npy(paths[i]);
//     return std::pair(x + 0.1 * randn_like(x), labels[i]);   // tensors or numbers
//   });
//   for (auto [x, y] : train.batches(32, {.shuffle = true})) step(x, y);
//
// While one batch trains, a background thread prefetches the next batches. On that thread the
// current device is the CPU, gradients are off, and the generator is reseeded for each sample. So
// random augmentation differs from pass to pass, but is reproducible from the seed, even across a
// resume.
//
// Read next: prefetcher.cpp.
#pragma once

#include <functional>
#include <memory>
#include <tuple>
#include <wick/dataset.hpp>

namespace wick::data {

// How a LazyDataset calls its reader.
struct ReaderOptions {
  int threads = 1;  // with 1, calls never overlap; with more, the reader must be thread-safe
};

// The reader threw, or returned a sample whose shape or dtype does not match its batch.
// std::rethrow_if_nested gives the original exception.
struct SampleError : Error {
  SampleError(const std::string& message, int64_t sample) : Error(message), index(sample) {}
  int64_t index;  // the index that the reader was called with
};

namespace detail {

using Sample = std::vector<Tensor>;  // or a batch of samples
struct Reader;
class Prefetcher;

// A reader, and which of its samples a dataset holds.
struct Samples {
  Samples(int64_t count, std::function<Sample(int64_t)> read, const ReaderOptions& options);

  std::shared_ptr<Reader> reader;
  Tensor indices;  // [n] int64, on the CPU
};

std::shared_ptr<Prefetcher> start_pass(const Samples& samples, const RowBatches::Iterator& first);
Sample wait_for_batch(Prefetcher& prefetcher, int64_t row);

inline Tensor as_tensor(const Tensor& tensor) { return tensor; }
inline Tensor as_tensor(Scalar number) { return scalar_tensor(number); }

// A tensor alone counts as a tuple of one.
template <class Result>
auto as_tuple(const Result& result) {
  if constexpr (std::convertible_to<Result, Tensor>) {
    return std::tuple<Tensor>(result);
  } else {
    return result;
  }
}

}  // namespace detail

// The batches of a LazyDataset. Each loop starts prefetch threads, which end when the loop does.
template <size_t N>
class LazyBatches {
 public:
  LazyBatches(detail::Samples samples, int64_t batch_size, const BatchOptions& options)
      : samples_(std::move(samples)),
        rows_(samples_.indices.size(0), Device::cpu(), batch_size, options, true) {}

  // For a range-for loop.
  using End = detail::RowBatches::End;
  struct Iterator : detail::RowBatches::Iterator {
    // The batch, on the current device. If reading it throws, the position does not advance.
    TensorDataset<N> operator*() const {
      const detail::Sample batch = detail::wait_for_batch(*prefetcher, row);
      detail::RowBatches::Iterator::operator*();
      return [&]<size_t... I>(std::index_sequence<I...>) {
        return TensorDataset<N>(batch[I]...);
      }(std::make_index_sequence<N>());
    }
    Iterator& operator++() {
      detail::RowBatches::Iterator::operator++();
      return *this;
    }

    std::shared_ptr<detail::Prefetcher> prefetcher;
  };

  int64_t size() const { return rows_.size(); }  // batches in a whole pass, even after a resume

  // `begin` starts a pass, and the threads that read ahead.
  Iterator begin() const {
    const detail::RowBatches::Iterator first = rows_.begin();
    return {first, detail::start_pass(samples_, first)};
  }
  End end() const { return {}; }

 private:
  detail::Samples samples_;
  detail::RowBatches rows_;
};

// A dataset whose samples have N tensors each. It has Dataset's methods. Copies share the reader.
template <size_t N>
class LazyDataset {
 public:
  // `read(i)`, for i in 0..count-1, returns a tensor, or a pair, tuple or array of tensors and
  // numbers. All the samples of a batch must have the same shapes and dtypes.
  template <class Read>
  LazyDataset(int64_t count, Read read, const ReaderOptions& options = {})
      : samples_(
            count,
            // The shared_ptr lets `read` hold move-only objects, such as an open file.
            [own = std::make_shared<Read>(std::move(read))](int64_t index) {
              const auto sample = detail::as_tuple((*own)(index));
              static_assert(std::tuple_size_v<decltype(sample)> == N);
              return std::apply(
                  [](const auto&... each) { return detail::Sample{detail::as_tensor(each)...}; },
                  sample);
            },
            options) {}

  int64_t size() const { return samples_.indices.size(0); }  // how many samples it has
  // The subset of samples that `index` lists. No sample is read.
  LazyDataset rows(const Tensor& index) const {
    LazyDataset picked = *this;
    picked.samples_.indices = samples_.indices.index_select(0, index.cpu());
    return picked;
  }

  // The batches, for a range-for loop. Every loop over the result is a new pass.
  LazyBatches<N> batches(int64_t batch_size, const BatchOptions& options = {}) const {
    return {samples_, batch_size, options};
  }

  // Splits at random, or with every n-th sample for testing. No sample is read.
  SplitOf<LazyDataset> split(double test_fraction) const {
    return detail::apply_split(*this, detail::split_rows(size(), Device::cpu(), test_fraction));
  }
  SplitOf<LazyDataset> split_every(int64_t n) const {
    return detail::apply_split(*this, detail::split_rows_every(size(), Device::cpu(), n));
  }

 private:
  detail::Samples samples_;
};

template <class Read>
LazyDataset(int64_t, Read, const ReaderOptions& = {})
    -> LazyDataset<std::tuple_size_v<decltype(detail::as_tuple(std::declval<Read&>()(int64_t{})))>>;

}  // namespace wick::data
