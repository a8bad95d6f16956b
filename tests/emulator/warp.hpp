// A warp: 32 threads that run one instruction at a time, and what happens when they disagree.
//
// At a branch that only some lanes take, the warp splits into two paths, each with its own place in
// the code. The path that is furthest behind always runs next, and paths that meet are joined:
//
//   0  @p bra 3      lanes 0-15 jump, and wait at 3
//   1  ...           lanes 16-31 are behind, so they run 1 and 2
//   2  ...
//   3  ...           all 32 go on together
#pragma once

#include <bit>
#include <span>

#include "kernel.hpp"
#include "shared_memory.hpp"

namespace wick::emulator {

// The lanes of a mask, for a range-based loop.
class Lanes {
 public:
  explicit Lanes(Mask mask) : mask_(mask) {}

  Lanes begin() const { return *this; }
  static Lanes end() { return Lanes(0); }
  int operator*() const { return std::countr_zero(mask_); }
  void operator++() { mask_ &= mask_ - 1; }  // clears the lowest 1
  bool operator==(const Lanes&) const = default;

 private:
  Mask mask_;
};

using Dim3 = std::array<uint32_t, 3>;

inline uint64_t volume(const Dim3& size) { return uint64_t{size[0]} * size[1] * size[2]; }

// Everything that a launch fixes. The parameters are a copy, taken when it was asked for.
struct Launch {
  const Kernel* kernel;
  Dim3 grid;
  Dim3 block;
  std::vector<std::byte> parameters;
};

// What the warps of a block have in common.
struct Block {
  const Launch& launch;
  uint64_t number;
  SharedMemory shared;
};

class Warp {
 public:
  // The memory that is a warp's alone. One that has finished can hand it on to the next.
  struct Storage {
    std::vector<Register> registers;
    std::vector<std::byte> locals;  // [lane, the kernel's local_bytes]
  };

  Warp(Block& block, int first_thread, Storage& storage);

  // Runs until all lanes have exited, which gives null, or wait at one barrier, which is returned.
  // The next call goes on past that barrier.
  const Instruction* run();

  const Register& read(Operand operand) const {
    return operand >= 0 ? registers_[operand] : constants_[~operand];
  }
  Register& write(Operand operand) {
    if (operand < 0) fault("a constant cannot take a result");
    return registers_[operand];
  }
  Mask true_lanes(Operand predicate) const;

  Block& block() const { return block_; }
  int thread(int lane) const { return first_thread_ + lane; }
  std::byte* locals() const { return locals_; }

 private:
  struct Path {
    int position;
    Mask lanes;
    bool is_waiting = false;
  };

  void join_paths();
  void advance(Path path, int next_path);
  bool has_all_members(const Instruction& instruction, Mask arrived, Mask active) const;
  void execute(const Instruction& instruction, Mask active);

  Block& block_;
  const Instruction* code_;
  const Register* constants_;
  Register* registers_;
  std::byte* locals_;
  int first_thread_;
  Mask launched_;  // all 32, but for the last warp of a block whose size is no multiple of that
  Mask live_;      // those that have not exited
  std::vector<Path> paths_;
  std::array<int64_t, kWarpSize> instructions_run_{};  // by each lane, while costs are counted
};

}  // namespace wick::emulator
