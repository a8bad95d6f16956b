// Random tensors. The generator is only a seed and a count of what has been drawn (philox.hpp).
//
// A seed gives the same integer and uniform draws on every device and at every thread count, and
// normal draws that agree within rounding. Each thread has its own generator, so that threads do
// not disturb each other's sequences. A thread that never calls manual_seed derives its seed from
// the latest seed that any thread set, and from how many threads have started drawing since then.
//
// A program that never calls manual_seed draws the same numbers in every run. For new ones, call
// manual_seed(std::random_device()()).
#pragma once

#include <wick/creation.hpp>

namespace wick {

// The whole state of a generator. Restoring it repeats the draws that followed it.
struct RandomState {
  uint64_t seed = 0;
  uint64_t offset = 0;  // blocks of four 32-bit words drawn so far
  // Equal states give the same draws.
  friend bool operator==(const RandomState&, const RandomState&) = default;
};

// Seeds this thread's generator, and those of the threads that have not drawn yet, in the order of
// their first draws.
void manual_seed(uint64_t seed);

// Save and restore this thread's generator.
RandomState get_rng_state();
void set_rng_state(RandomState state);

Tensor rand(const Dims& shape, const TensorOptions& options = {});   // uniform in [0, 1)
Tensor randn(const Dims& shape, const TensorOptions& options = {});  // mean 0, variance 1

// The same, with the shape of `like`, and by default its dtype and device.
Tensor rand_like(const Tensor& like, const TensorOptions& options = {});
Tensor randn_like(const Tensor& like, const TensorOptions& options = {});

// Integers in [low, high), all equally likely.
Tensor randint(int64_t low, int64_t high, const Dims& shape, const TensorOptions& options = {});

// 0, 1, ..., n - 1 in a random order.
Tensor randperm(int64_t n, const TensorOptions& options = {});

// Draws indices, each with a probability proportional to its weight. The result is [count] for
// weights [classes], and [rows, count] for [rows, classes]. Without replacement, no index repeats.
Tensor multinomial(const Tensor& weights, int64_t count, bool replacement = false);

}  // namespace wick
