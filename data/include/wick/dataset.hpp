// Dataset: inputs and targets that live on one device, whole. Batches: passes over them.
//
//   for (auto [x, y] : train.batches(128, {.shuffle = true})) step(x, y);
//
// A pass is a list of row numbers, kept on the device too. A batch is the next stretch of that
// list, gathered there, so a step neither uploads anything nor makes the host wait.
#pragma once

#include <wick/random.hpp>
#include <wick/state_dict.hpp>

namespace wick::data {

class Batches;
struct Split;

// How far training has come. Batches keep it up to date, and start from it, so a checkpoint that
// holds one can resume in the middle of an epoch:
//
//   while (position.epoch < epochs) {
//     for (auto [x, y] : train.batches(128, {.shuffle = true, .position = &position})) ...
//   }
struct Position {
  int64_t epoch = 0;    // passes finished
  int64_t row = 0;      // rows of this pass handed out, the current batch included
  int64_t rows = 0;     // in the whole pass, to notice a resume on other data
  RandomState order{};  // what this pass, or the one just finished, was shuffled with

  StateDict state_dict() const;
  void check_state_dict(const StateDict& state) const;
  void load_state_dict(const StateDict& state);
};

struct BatchOptions {
  bool shuffle = false;
  bool drop_last = false;          // leave out a last batch that is short
  std::optional<uint64_t> seed{};  // shuffle by this, not by the thread's generator
  Position* position = nullptr;

  // For data-parallel training: cut every batch into `world_size` shares that differ by a row at
  // most, and take share number `rank`. `distributed::share` sets both.
  int64_t rank = 0;
  int64_t world_size = 1;
};

struct Dataset {
  Tensor x;  // [n, ...]
  Tensor y;  // [n, ...]

  int64_t size() const;                     // n; throws if x and y disagree
  Dataset rows(const Tensor& index) const;  // a copy of those rows
  Batches batches(int64_t batch_size, const BatchOptions& options = {}) const;

  Split split(double test_fraction) const;  // at random; the ranks of a job all get rank 0's
  Split split_every(int64_t n) const;       // rows 0, n, 2n, ... are for testing
};

struct Split {
  Dataset train;
  Dataset test;
};

// Every loop over it is a new pass, with a new shuffle. The exception is a `position` in the middle
// of a pass: then the loop finishes that one.
class Batches {
 public:
  Batches(Dataset data, int64_t batch_size, const BatchOptions& options);

  struct End {};
  struct Iterator {
    Dataset operator*() const;
    Iterator& operator++();
    bool operator==(End end) const { return end - *this == 0; }
    friend int64_t operator-(End /*end*/, const Iterator& at) { return at.left(); }
    int64_t left() const { return batches->count_from(row); }

    const Batches* batches;
    int64_t row;   // where in `order` this batch starts
    Tensor order;  // [n] row numbers
    RandomState shuffled_with;
  };

  int64_t size() const { return count_from(0); }  // in a whole pass, even after a resume
  Iterator begin() const;
  End end() const { return {}; }

 private:
  int64_t count_from(int64_t row) const;
  void finish_pass(RandomState order) const;

  Dataset data_;
  BatchOptions options_;
  int64_t batch_size_;
  int64_t rows_;
  mutable Position own_position_;  // where the next pass starts, if the options have no position
};

// Shifts and scales each column to mean 0 and variance 1. Fit it to the training rows alone, so
// that nothing about the test rows leaks into the model.
struct Standardizer {
  static Standardizer fit(const Tensor& x);  // [n, ...]; a constant column is only shifted
  Tensor operator()(const Tensor& x) const;
  Tensor invert(const Tensor& z) const;

  Tensor mean;
  Tensor scale;
};

// Reads the four IDX files of Fashion-MNIST, or of MNIST, gzipped or not, onto the current device.
// x is [n, 28, 28] float32 in 0..1, and y is [n] int64.
Split fashion_mnist(const std::string& folder);

}  // namespace wick::data
