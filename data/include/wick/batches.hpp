// Batches: passes (epochs) over the rows of a dataset, whatever the rows hold.
//
// A pass is a list of row indices, shuffled or not, and a batch is the next slice of that list.
// Shuffling, resuming and sharing among ranks need only the indices, so they are written once, in
// RowBatches. Each kind of dataset (dataset.hpp, lazy_dataset.hpp) then fetches the rows.
#pragma once

#include <wick/random.hpp>
#include <wick/state_dict.hpp>

namespace wick::data {

// How far training has come. A loop over batches starts from the position and keeps it up to date,
// so a checkpoint that holds the position can resume in the middle of an epoch:
//
//   while (position.epoch < epochs) {
//     for (auto [x, y] : train.batches(128, {.shuffle = true, .position = &position})) ...
//   }
struct Position {
  int64_t epoch = 0;    // passes finished
  int64_t row = 0;      // rows of this pass handed out, the current batch included
  int64_t rows = 0;     // rows in the whole pass, to detect a resume on different data
  RandomState order{};  // the generator state that shuffled this pass, or the one just finished

  // These let a Position be part of a Checkpoint.
  StateDict state_dict() const;
  void check_state_dict(const StateDict& state) const;
  void load_state_dict(const StateDict& state);
};

// The order of a pass, and where it starts.
struct BatchOptions {
  bool shuffle = false;
  bool drop_last = false;          // leave out a last batch that is short
  std::optional<uint64_t> seed{};  // shuffle with this seed, not with the thread's generator
  Position* position = nullptr;

  // For data-parallel training: cut every batch into `world_size` shares that differ by a row at
  // most, and take share number `rank`. `distributed::share` sets both.
  int64_t rank = 0;
  int64_t world_size = 1;
};

// The training and test sets of a dataset that has been split.
template <class Data>
struct SplitOf {
  Data train;
  Data test;
};

namespace detail {

// The row indices of each batch, on `device`.
class RowBatches {
 public:
  // `is_random` says that the samples depend on `shuffled_with`, as with random augmentation. Each
  // pass then gets a new generator state, even if it is not shuffled.
  RowBatches(int64_t rows, Device device, int64_t batch_size, const BatchOptions& options,
             bool is_random = false);

  struct End {};
  struct Iterator {
    // Both move the options' position past this batch. The first returns the batch's row indices,
    // and the second returns where they start and end in `order`.
    Tensor operator*() const;
    std::pair<int64_t, int64_t> take() const;  // [start, end)
    Iterator& operator++();
    bool operator==(End end) const { return end - *this == 0; }
    friend int64_t operator-(End /*end*/, const Iterator& at) { return at.left(); }
    int64_t left() const { return batches->count_from(row); }

    const RowBatches* batches;
    int64_t row;   // where in `order` this batch starts
    Tensor order;  // [n] row indices
    RandomState shuffled_with;
  };

  int64_t size() const { return count_from(0); }
  int64_t batch_size() const { return batch_size_; }
  Iterator begin() const;

  // Where this rank's share of the batch that starts at `row` begins and ends in the pass's order.
  std::pair<int64_t, int64_t> share_at(int64_t row) const;

 private:
  int64_t count_from(int64_t row) const;
  void finish_pass(RandomState order) const;

  BatchOptions options_;
  Device device_;
  int64_t batch_size_;
  int64_t rows_;
  bool is_random_;
  mutable Position own_position_;  // where the next pass starts, if the options have no position
};

// The row indices of the training and test sets, for a dataset's `split` and `split_every`.
SplitOf<Tensor> split_rows(int64_t rows, Device device, double test_fraction);
SplitOf<Tensor> split_rows_every(int64_t rows, Device device, int64_t n);

template <class Data>
SplitOf<Data> apply_split(const Data& data, const SplitOf<Tensor>& sides) {
  return {data.rows(sides.train), data.rows(sides.test)};
}

}  // namespace detail

// The batches of a dataset of tensors. Every loop over this range is a new pass, with a new
// shuffle, unless `position` is in the middle of a pass: then the loop finishes that pass.
template <class Data>
class BatchesOf {
 public:
  BatchesOf(Data data, int64_t batch_size, const BatchOptions& options)
      : data_(std::move(data)), rows_(data_.size(), data_.device(), batch_size, options) {}

  // For a range-for loop.
  using End = detail::RowBatches::End;
  struct Iterator : detail::RowBatches::Iterator {
    // `*` gathers the batch's rows, and `++` moves to the next batch.
    Data operator*() const { return data->rows(detail::RowBatches::Iterator::operator*()); }
    Iterator& operator++() {
      detail::RowBatches::Iterator::operator++();
      return *this;
    }

    const Data* data;
  };

  int64_t size() const { return rows_.size(); }  // batches in a whole pass, even after a resume

  // `begin` starts a pass, and draws its order.
  Iterator begin() const { return {rows_.begin(), &data_}; }
  End end() const { return {}; }

 private:
  Data data_;
  detail::RowBatches rows_;
};

}  // namespace wick::data
