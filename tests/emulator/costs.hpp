// What each kernel costs, in the terms of NVIDIA's Nsight Compute guide, so that a real GPU can
// confirm the numbers. WICK_EMULATOR_COSTS=1 counts them, and prints a table at exit.
//
// Global memory. A load or a store by one warp is one *request*. Memory answers in *sectors*,
// aligned pieces of 32 bytes, however little of a sector is wanted:
//
//   x[lane]        32 floats side by side     128 bytes in  4 sectors     100% used
//   x[8 * lane]    one float in each sector   128 bytes in 32 sectors     12.5% used
//
// The first is called *coalesced*. A kernel *moves* 32 bytes for each sector of each request. The
// *least* that it could move is each sector once, if a cache caught all the repeats.
//
// Shared memory is interleaved over 32 *banks*, 4 bytes at a time. A bank serves one word in a
// cycle, so lanes that want different words of one bank are serialized. That is a *bank conflict*:
//
//   s[lane], or s[0] in every lane      1-way, which is no conflict
//   s[2 * lane]                         2-way
//   s[32 * lane]                        32-way
//
// Divergence. A warp issues each instruction for all 32 lanes, and lanes that branched elsewhere
// or are switched off by a predicate are *idle*. A launch lasts at least as long as its busiest
// thread, so that thread's instructions are counted too.
//
// These are counts of PTX, and not times. The assembler will merge and drop some instructions.
#pragma once

#include <string>
#include <vector>

#include "kernel.hpp"

namespace wick::emulator {

// The cost of one launch. cuBLAS's kernels are not public, so a call to cuBLAS is charged for
// moving each of its operands once.
struct Cost {
  std::string kernel;
  int64_t blocks = 0;
  int64_t bytes_asked = 0;  // of global memory; lanes that ask for the same bytes count once
  int64_t sectors = 0;
  int64_t distinct_sectors = 0;  // those that were read, plus those that were written
  int64_t worst_conflict = 0;    // in ways; 0 if it uses no shared memory
  int64_t conflicts = 0;         // extra cycles that bank conflicts cost, in all
  int64_t warp_instructions = 0;
  int64_t lane_instructions = 0;  // by lanes that were not idle
  int64_t longest_thread = 0;     // in instructions
};

inline constexpr int64_t kSectorBytes = 32;

extern std::vector<Cost>& costs;  // of every launch so far, while the switch was on

// Counts one launch, from its construction to its end, if the switch is on.
class CostMeter {
 public:
  CostMeter(const std::string& kernel, int64_t blocks);
  ~CostMeter();
  CostMeter(const CostMeter&) = delete;
  CostMeter& operator=(const CostMeter&) = delete;

  static CostMeter* current;  // null while nothing is counted

  // One request, in which each of `lanes` has `bytes` at its address.
  void global_request(const Register& addresses, Mask lanes, int bytes, Access access);
  void shared_request(const Register& addresses, Mask lanes, int bytes);
  void instruction(Mask active, int64_t longest_thread);
  void operand(int64_t bytes);  // of cuBLAS

 private:
  Cost cost_;
  std::vector<Address> touched_;  // each sector's number, with a last bit for a write
};

}  // namespace wick::emulator

// For a program that reports costs itself, and finds this by dlsym: hands over the last launch's
// cost, and forgets them all.
extern "C" void wick_emulator_take_cost(wick::emulator::Cost* cost);
