// The library's one OpenMP region.
#include "cpu/parallel.hpp"

#include <omp.h>

#include <atomic>

#include "check.hpp"

namespace wick {

namespace {

// OpenMP's own setting belongs to a thread; Wick's is for the process.
std::atomic<int> chosen_threads = 0;

}  // namespace

int get_num_threads() {
  const int chosen = chosen_threads.load(std::memory_order_relaxed);
  return chosen > 0 ? chosen : omp_get_max_threads();
}

void set_num_threads(int count) {
  constexpr int kMostThreads = 1024;
  if (count < 1 || count > kMostThreads) {
    fail<ValueError>("set_num_threads: {} is not from 1 to {}.", count, kMostThreads);
  }
  chosen_threads = count;
}

void cpu::run_in_threads(int64_t count, int64_t threads, const RangeBody& body) {
  std::exception_ptr error;  // an exception may not leave a parallel region
#pragma omp parallel for num_threads(threads) schedule(static)
  for (int64_t i = 0; i < threads; ++i) {
    try {
      body(count * i / threads, count * (i + 1) / threads);
    } catch (...) {
#pragma omp critical(wick_parallel_error)
      error = std::current_exception();
    }
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace wick
