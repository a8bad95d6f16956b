// What the two files of thread tests share.
//
// Catch2's checks may be used on the main thread only, so other threads hand back what they found.
#pragma once

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

#include "parallel.hpp"
#include "testing.hpp"

inline constexpr int64_t kLarge = 1 << 18;  // elements enough for several threads

class ThreadCount {
 public:
  explicit ThreadCount(int count) { set_num_threads(count); }
  ~ThreadCount() { set_num_threads(before_); }

 private:
  int before_ = get_num_threads();
};

template <class Work>
auto on_another_thread(Work work) {
  return std::async(std::launch::async, work);
}

// The limit only turns a hang into a failure.
template <class Condition>
bool eventually(const Condition& holds) {
  for (int attempt = 0; attempt < 30'000 && !holds(); ++attempt) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return holds();
}

// As std::latch, which with GCC 12 for Windows can miss a wake-up.
class Latch {
 public:
  explicit Latch(int count) : count_(count) {}
  void count_down() { --count_; }
  void wait() const {
    while (count_ > 0) std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  void arrive_and_wait() {
    count_down();
    wait();
  }

 private:
  std::atomic<int> count_;
};

// Calls work(i) on thread i of the caller's thread pool. No piece ends until all have been claimed,
// so no thread can take two.
inline void on_each_of(int threads, const std::function<void(int64_t)>& work) {
  Latch all_claimed(threads);
  cpu::run_in_threads(threads, threads, [&](cpu::Context&, int64_t i, int64_t) {
    all_claimed.arrive_and_wait();
    work(i);
  });
}

// A small training run, whose matmuls, sums and updates are worth different numbers of threads.
struct Training {
  void step() {
    adam.zero_grad();
    nn::cross_entropy(net(x), y).backward();
    adam.step();
  }

  nn::Sequential net{nn::Linear(256, 128), nn::Tanh(), nn::Linear(128, 10)};
  optim::Adam adam{net.parameters()};
  Tensor x = rand({64, 256});
  Tensor y = randint(0, 10, {64});
};

inline std::vector<float> trained_weights() {
  manual_seed(3);
  Training training;
  training.step();
  compile([&] { training.step(); })();
  return training.net.parameters().front().to_vector<float>();
}

inline bool sums_right() { return ones({kLarge}).sum().item<int64_t>() == kLarge; }
