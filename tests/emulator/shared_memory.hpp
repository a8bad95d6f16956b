// A block's shared memory, which notices a missing barrier.
//
// Without a barrier, a thread may or may not see what another has just written. Waiting for a wrong
// result would catch that only by luck, and never within a warp, whose lanes move together here.
// So each byte remembers who has written and read it since the last barrier. A second thread that
// touches a written byte, or writes one that was read, is in a race whatever the order.
#pragma once

#include <algorithm>
#include <vector>

#include "fault.hpp"
#include "memory.hpp"

namespace wick::emulator {

class SharedMemory {
 public:
  explicit SharedMemory(uint64_t size)
      : bytes_(size, kPoison), writers_(size, kNobody), readers_(size, kNobody) {}

  std::byte* data() { return bytes_.data(); }

  void pass_barrier() {
    std::ranges::fill(writers_, kNobody);
    std::ranges::fill(readers_, kNobody);
  }

  template <int Bytes, Access Kind>
  void note(const std::byte* place, int thread) {
    const Threads me = thread << 16 | (~thread & 0xFFFF);
    Threads* writers = &writers_[place - bytes_.data()];
    Threads* readers = &readers_[place - bytes_.data()];
    Threads rivals = kNobody;
    for (int i = 0; i < Bytes; ++i) {
      rivals |= Kind == Access::write ? writers[i] | readers[i] : writers[i];
    }
    if ((rivals & ~me) != 0) {
      fault("a race in shared memory: another thread has {} these bytes since the last barrier",
            Kind == Access::write ? "read or written" : "written");
    }
    for (int i = 0; i < Bytes; ++i) (Kind == Access::write ? writers : readers)[i] |= me;
  }

 private:
  // A set of threads, of which we need only ask: is anybody in it but me? A thread is written as
  // its number followed by the same bits inverted, and a set as the OR of its members. Two numbers
  // differ in some bit, so each has a 1 that the other lacks.
  using Threads = uint32_t;
  static constexpr Threads kNobody = 0;

  std::vector<std::byte> bytes_;
  std::vector<Threads> writers_;
  std::vector<Threads> readers_;
};

}  // namespace wick::emulator
