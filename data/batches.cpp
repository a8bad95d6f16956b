// Computes the row indices of splits and batches. It uses only ordinary ops, so it runs on any
// device.
#include <algorithm>
#include <cmath>
#include <wick/batches.hpp>
#include <wick/ops.hpp>

#include "check.hpp"
#include "job.hpp"

namespace wick::data::detail {
namespace {

// The permutation that a generator in `state` would draw. The thread's generator is unchanged.
Tensor replay_permutation(int64_t n, RandomState state, Device device) {
  struct Restore {
    RandomState before = get_rng_state();
    ~Restore() { set_rng_state(before); }
  } const restore;
  set_rng_state(state);
  return randperm(n, {.device = device});
}

// As replay_permutation, except that if the thread's generator is in `state`, the generator
// advances, so that the next shuffle differs from this one.
Tensor draw_permutation(int64_t n, RandomState state, Device device) {
  if (state == get_rng_state()) return randperm(n, {.device = device});
  return replay_permutation(n, state, device);
}

// The ranks' shares of a batch are disjoint only if every rank shuffles the same way. Without a
// seed to agree on, they all use rank 0's generator.
bool uses_rank_zeros_order(const BatchOptions& options) {
  return options.shuffle && options.world_size > 1 && !options.seed;
}

// The settings that all ranks must agree on. Otherwise some rows would be used twice, and others
// never.
std::string describe_pass(const BatchOptions& options, int64_t rows, int64_t size, int64_t first) {
  std::string text = fmt::format("rows {} to {} in batches of {}", first, rows, size);
  if (options.drop_last) text += ", without a short one";
  if (options.shuffle) text += ", shuffled";
  if (options.shuffle && options.seed) text += fmt::format(" with seed {}", *options.seed);
  return text;
}

// The first `test_rows` indices of `order` are the test set, and the rest are the training set.
SplitOf<Tensor> split_in_order(const Tensor& order, int64_t test_rows) {
  if (test_rows < 1 || test_rows >= order.size(0)) {
    fail<ValueError>("split: holding out {} of {} rows leaves one side empty.", test_rows,
                     order.size(0));
  }
  return {order.slice(0, {.start = test_rows}), order.slice(0, {.stop = test_rows})};
}

}  // namespace

SplitOf<Tensor> split_rows(int64_t rows, Device device, double test_fraction) {
  if (!(test_fraction > 0 && test_fraction < 1)) {
    fail<ValueError>("split: the test fraction must lie between 0 and 1, not {}.", test_fraction);
  }
  const int64_t test_rows = std::llround(test_fraction * static_cast<double>(rows));
  // If each rank drew a different permutation, one rank would train on another's test rows.
  const RandomState state =
      Job::current().gather_generators("a split, which every rank must make")[0];
  return split_in_order(draw_permutation(rows, state, device), test_rows);
}

SplitOf<Tensor> split_rows_every(int64_t rows, Device device, int64_t n) {
  if (n < 2) fail<ValueError>("split_every: n must be at least 2, not {}.", n);
  // A stable sort brings the test rows to the front, and keeps the order within each set.
  const Tensor is_for_training = arange(rows, {.device = device}) % n != 0;
  return split_in_order(is_for_training.sort().indices, rows / n + (rows % n != 0 ? 1 : 0));
}

RowBatches::RowBatches(int64_t rows, Device device, int64_t batch_size, const BatchOptions& options,
                       bool is_random)
    : options_(options),
      device_(device),
      batch_size_(batch_size),
      rows_(rows),
      is_random_(is_random) {
  if (batch_size < 1) fail<ValueError>("batches: the size must be at least 1, not {}.", batch_size);
  if (options.rank < 0 || options.rank >= options.world_size) {
    fail<ValueError>("batches: there is no rank {} among {}.", options.rank, options.world_size);
  }
  if (uses_rank_zeros_order(options) && options.world_size != Job::current().size()) {
    fail<ValueError>("batches: to shuffle alike, the ranks need distributed::share or a .seed.");
  }
}

int64_t RowBatches::count_from(int64_t row) const {
  const int64_t left = rows_ - row;
  return left / batch_size_ + (left % batch_size_ != 0 && !options_.drop_last ? 1 : 0);
}

RowBatches::Iterator RowBatches::begin() const {
  const Position from = options_.position ? *options_.position : own_position_;
  const bool is_shared = options_.world_size > 1 && options_.world_size == Job::current().size();
  if (is_shared) {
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
    // Shuffling n rows uses n offsets of the seed's random sequence. So while the seed stays the
    // same, each pass starts where the previous pass ended.
    const bool has_same_seed = from.epoch > 0 && from.order.seed == *options_.seed;
    state = {*options_.seed, has_same_seed ? from.order.offset + static_cast<uint64_t>(rows_) : 0};
  } else {
    if (is_shared && (options_.shuffle || is_random_)) {
      state = Job::current().gather_generators("the shuffle of shared batches")[0];
    }
    // No shuffle will advance the generator, so advance it here. Otherwise the next pass could get
    // the same state, and repeat this pass's random augmentation.
    if (is_random_ && !options_.shuffle && state == get_rng_state()) {
      set_rng_state({state.seed, state.offset + 1});
    }
  }
  own_position_ = {.epoch = from.epoch + 1, .order = state};

  Iterator first{this, from.row, {}, state};
  if (!options_.shuffle) {
    first.order = arange(rows_, {.device = device_});
  } else if (from.row != 0 || options_.seed) {
    first.order = replay_permutation(rows_, state, device_);
  } else {
    first.order = draw_permutation(rows_, state, device_);
  }
  if (first.left() == 0) finish_pass(state);
  return first;
}

void RowBatches::finish_pass(RandomState order) const {
  if (Position* position = options_.position) {
    *position = {.epoch = position->epoch + 1, .order = order};
  }
}

RowBatches::Iterator& RowBatches::Iterator::operator++() {
  row += std::min(batches->batch_size_, batches->rows_ - row);
  if (left() == 0) batches->finish_pass(shuffled_with);
  return *this;
}

std::pair<int64_t, int64_t> RowBatches::Iterator::take() const {
  if (Position* position = batches->options_.position) {
    const int64_t length = std::min(batches->batch_size_, batches->rows_ - row);
    *position = {position->epoch, row + length, batches->rows_, shuffled_with};
  }
  return batches->share_at(row);
}

Tensor RowBatches::Iterator::operator*() const {
  const auto [from, to] = take();
  return order.narrow(0, from, to - from);
}

std::pair<int64_t, int64_t> RowBatches::share_at(int64_t row) const {
  const int64_t length = std::min(batch_size_, rows_ - row);
  // Rounding up ensures that rank 0, which reports the loss, never gets an empty share.
  const auto boundary = [&](int64_t rank) {
    return row + (length * rank + options_.world_size - 1) / options_.world_size;
  };
  return {boundary(options_.rank), boundary(options_.rank + 1)};
}

}  // namespace wick::data::detail
