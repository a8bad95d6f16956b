// Splitting, batching and standardising. All of it is ordinary ops, so it runs on any device.
#include <algorithm>
#include <cmath>
#include <wick/dataset.hpp>
#include <wick/modes.hpp>
#include <wick/ops.hpp>

#include "check.hpp"
#include "job.hpp"

namespace wick::data {
namespace {

// The permutation that a generator in `state` would draw. The thread's own is left as it was.
Tensor replay_permutation(int64_t n, RandomState state, Device device) {
  struct Restore {
    RandomState before = get_rng_state();
    ~Restore() { set_rng_state(before); }
  } const restore;
  set_rng_state(state);
  return randperm(n, {.device = device});
}

// The same permutation. But if `state` is that of the thread's own generator, the generator
// advances, so that the next shuffle is a different one.
Tensor draw_permutation(int64_t n, RandomState state, Device device) {
  if (state == get_rng_state()) return randperm(n, {.device = device});
  return replay_permutation(n, state, device);
}

// Shares of a batch fit together only if every rank has the same order.
bool uses_rank_zeros_order(const BatchOptions& options) {
  return options.shuffle && options.world_size > 1 && !options.seed;
}

// Ranks that differed in any of this would repeat some rows and leave out others.
std::string describe_pass(const BatchOptions& options, int64_t rows, int64_t size, int64_t first) {
  std::string text = fmt::format("rows {} to {} in batches of {}", first, rows, size);
  if (options.drop_last) text += ", without a short one";
  if (options.shuffle) text += ", shuffled";
  if (options.shuffle && options.seed) text += fmt::format(" with seed {}", *options.seed);
  return text;
}

// The first `test_rows` of `order` are for testing, and the others for training.
Split split_in_order(const Dataset& data, const Tensor& order, int64_t test_rows) {
  if (test_rows < 1 || test_rows >= data.size()) {
    fail<ValueError>("split: holding out {} of {} rows leaves one side empty.", test_rows,
                     data.size());
  }
  return {data.rows(order.slice(0, {.start = test_rows})),
          data.rows(order.slice(0, {.stop = test_rows}))};
}

}  // namespace

int64_t Dataset::size() const {
  if (x.dim() == 0 || y.dim() == 0 || x.size(0) != y.size(0)) {
    fail<ShapeError>("a dataset needs a row of y for each row of x, but x is {} and y is {}.",
                     x.shape(), y.shape());
  }
  if (x.device() != y.device()) {
    fail<DeviceError>("a dataset has x on {} but y on {}.", x.device(), y.device());
  }
  return x.size(0);
}

Dataset Dataset::rows(const Tensor& index) const {
  return {x.index_select(0, index), y.index_select(0, index)};
}

Batches Dataset::batches(int64_t batch_size, const BatchOptions& options) const {
  return {*this, batch_size, options};
}

Split Dataset::split(double test_fraction) const {
  if (!(test_fraction > 0 && test_fraction < 1)) {
    fail<ValueError>("split: the test fraction must lie between 0 and 1, not {}.", test_fraction);
  }
  const int64_t test_rows = std::llround(test_fraction * static_cast<double>(size()));
  // If each rank drew its own order, one rank would train on the rows that another tests on.
  const RandomState state =
      Job::current().gather_generators("a split, which every rank must make")[0];
  return split_in_order(*this, draw_permutation(size(), state, x.device()), test_rows);
}

Split Dataset::split_every(int64_t n) const {
  if (n < 2) fail<ValueError>("split_every: n must be at least 2, not {}.", n);
  // A stable sort brings the test rows to the front, and keeps each side in its order.
  const Tensor is_for_training = arange(size(), {.device = x.device()}) % n != 0;
  return split_in_order(*this, is_for_training.sort().indices,
                        size() / n + (size() % n != 0 ? 1 : 0));
}

Batches::Batches(Dataset data, int64_t batch_size, const BatchOptions& options)
    : data_(std::move(data)), options_(options), batch_size_(batch_size), rows_(data_.size()) {
  if (batch_size < 1) fail<ValueError>("batches: the size must be at least 1, not {}.", batch_size);
  if (options.rank < 0 || options.rank >= options.world_size) {
    fail<ValueError>("batches: there is no rank {} among {}.", options.rank, options.world_size);
  }
  if (uses_rank_zeros_order(options) && options.world_size != Job::current().size()) {
    fail<ValueError>("batches: to shuffle alike, the ranks need distributed::share or a .seed.");
  }
}

int64_t Batches::count_from(int64_t row) const {
  const int64_t left = rows_ - row;
  return left / batch_size_ + (left % batch_size_ != 0 && !options_.drop_last ? 1 : 0);
}

Batches::Iterator Batches::begin() const {
  const Position from = options_.position ? *options_.position : own_position_;
  if (options_.world_size > 1 && options_.world_size == Job::current().size()) {
    Job::current().require_agreement(describe_pass(options_, rows_, batch_size_, from.row));
  }
  RandomState state = get_rng_state();
  if (from.row != 0) {
    if (from.rows != rows_) {
      fail<ValueError>("batches: cannot resume a pass over {} rows on a dataset of {}.", from.rows,
                       rows_);
    }
    state = from.order;
  } else if (options_.seed) {
    // While the seed stays the same, each pass takes the next stretch of its sequence.
    const bool has_same_seed = from.epoch > 0 && from.order.seed == *options_.seed;
    state = {*options_.seed, has_same_seed ? from.order.offset + static_cast<uint64_t>(rows_) : 0};
  } else if (uses_rank_zeros_order(options_)) {
    state = Job::current().gather_generators("the shuffle of shared batches")[0];
  }
  own_position_ = {.epoch = from.epoch + 1, .order = state};

  Iterator first{this, from.row, {}, state};
  const Device device = data_.x.device();
  if (!options_.shuffle) {
    first.order = arange(rows_, {.device = device});
  } else if (from.row != 0 || options_.seed) {
    first.order = replay_permutation(rows_, state, device);
  } else {
    first.order = draw_permutation(rows_, state, device);
  }
  if (first.left() == 0) finish_pass(state);
  return first;
}

void Batches::finish_pass(RandomState order) const {
  if (Position* position = options_.position) {
    *position = {.epoch = position->epoch + 1, .order = order};
  }
}

Batches::Iterator& Batches::Iterator::operator++() {
  row += std::min(batches->batch_size_, batches->rows_ - row);
  if (left() == 0) batches->finish_pass(shuffled_with);
  return *this;
}

Dataset Batches::Iterator::operator*() const {
  const BatchOptions& options = batches->options_;
  const int64_t length = std::min(batches->batch_size_, batches->rows_ - row);
  if (Position* position = options.position) {
    *position = {position->epoch, row + length, batches->rows_, shuffled_with};
  }
  // Rounding up gives spare rows to the low ranks, so rank 0, which reports, is never left empty.
  const auto boundary = [&](int64_t rank) {
    return (length * rank + options.world_size - 1) / options.world_size;
  };
  const int64_t from = boundary(options.rank);
  const int64_t to = boundary(options.rank + 1);
  return batches->data_.rows(order.narrow(0, row + from, to - from));
}

Standardizer Standardizer::fit(const Tensor& x) {
  if (x.dim() == 0 || x.size(0) == 0) {
    fail<ShapeError>("Standardizer: a tensor of shape {} has no rows to fit.", x.shape());
  }
  const NoGradGuard no_grad;
  // Rounding can give a constant column a tiny deviation, and dividing by it would make noise.
  const Tensor scale = where(x.amax(0) == x.amin(0), 1, x.std(0, {.correction = 0}));
  const Tensor mean = x.mean(0);
  if (!logical_and(mean.isfinite(), (scale + 1 / scale).isfinite()).all().item<bool>()) {
    fail<ValueError>("Standardizer: the data holds NaN, or values too large or small to square.");
  }
  return {mean, scale};
}

Tensor Standardizer::operator()(const Tensor& x) const { return (x - mean) / scale; }

Tensor Standardizer::invert(const Tensor& z) const { return z * scale + mean; }

}  // namespace wick::data
