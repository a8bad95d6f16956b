// Range checks, and how a kernel reports a value that fails one.
//
// A kernel cannot throw, and waiting for its result would stop the host from running ahead. So the
// kernel fills in a FaultRecord (shared.hpp), and the host throws the next time it has to wait.
#pragma once

#include "common.cuh"

namespace wick::cuda {

struct FaultReporter {
  FaultRecord* record;
  Int opcode;
  const char* origin;  // a host address, which the kernel only copies into the record

  // The first thread to get here claims the record, which stays as it is until the host has read
  // it. An atomic on host memory is a slow trip over the bus, and a million bad labels would queue
  // a million such trips. So a thread first checks with a plain load whether the record is taken.
  template <class T>
  __device__ void raise(T value, T low, T high) const {
    if (*static_cast<volatile int*>(&record->raised) != 0) return;
    if (atomicCAS(&record->raised, 0, 1) != 0) return;
    record->is_real = scalar::kIsFloat<T>;
    record->opcode = opcode;
    record->origin = origin;
    const T numbers[3] = {value, low, high};
    for (int i = 0; i < 3; ++i) {
      if constexpr (scalar::kIsFloat<T>) {
        record->reals[i] = numbers[i];
      } else {
        record->integers[i] = numbers[i];
      }
    }
  }
};

// T is Int or double.
template <class T, class X, int Rank>
struct Check {
  const X* x;
  Int numel;
  Loop<Rank, 1> loop;
  T low;
  T high;
  FaultReporter reporter;

  __device__ void run() const {
    for (Int i = thread_index(); i < numel; i += thread_count()) {
      const T value = cast<T>(x[loop.offset(0, i)]);
      if (!(value >= low && value <= high)) return reporter.raise(value, low, high);  // NaN too
    }
  }
};

}  // namespace wick::cuda
