// Checks of values, and how a kernel reports one that fails.
//
// A kernel cannot throw, and waiting for its verdict would stop the host from running ahead. So
// it leaves a note in the FaultRecord (shared.hpp), and the host throws when it next has to wait.
#pragma once

#include "common.cuh"

namespace wick::cuda {

struct Alarm {
  FaultRecord* record;
  Int opcode;
  const char* origin;  // a host address, only handed back

  // The first thread to get here keeps the record until the host has read it. An atomic on host
  // memory is a slow trip over the bus, and a million bad labels would queue up for a million of
  // them. So a thread first looks whether it is too late anyway.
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
  Alarm alarm;

  __device__ void run() const {
    for (Int i = thread_index(); i < numel; i += thread_count()) {
      const T value = cast<T>(x[loop.offset(0, i)]);
      if (!(value >= low && value <= high)) return alarm.raise(value, low, high);  // NaN too
    }
  }
};

}  // namespace wick::cuda
