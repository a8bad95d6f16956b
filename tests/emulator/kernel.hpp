// A GPU emulator, for testing the CUDA backend where there is no GPU. Start reading here.
//
// Wick opens three NVIDIA libraries by name, and tests/with_emulator puts ours first in the search.
// The real NVRTC still compiles each kernel, but only as far as PTX, NVIDIA's portable assembly
// language (nvrtc.cpp). The driver (driver_*.cpp) parses that into the Kernel below (parser.cpp),
// and interprets it (warp.cpp). So the kernels and the host code under test are the ones that a GPU
// gets. The reference is NVIDIA's "Parallel Thread Execution ISA".
//
// Like a GPU, the interpreter runs the 32 threads of a warp together. A register has a lane for
// each, and an instruction is a function that loops over the lanes. This line of PTX,
//
//   @%p1 add.f32 %f3, %f2, 0f3F800000;     in lanes where p1 is true, f3 = f2 + 1
//
// becomes {run: the float addition, guard: p1, operands: [f3, f2, a constant with 1 in each lane]}.
#pragma once

#include <array>
#include <cfenv>
#include <memory>
#include <string>
#include <vector>

#include "memory.hpp"

namespace wick::emulator {

inline constexpr int kWarpSize = 32;

// Registers have no type. An instruction on 32 bits reads the low 32 of a lane and may leave
// anything in the rest, and a predicate is the lowest bit.
struct alignas(64) Register : std::array<uint64_t, kWarpSize> {};

// A set of lanes, with a bit for each.
using Mask = uint32_t;
inline constexpr Mask kAllLanes = ~Mask{0};

// A register's number, or ~n for the kernel's constant n.
using Operand = int;

// The registers that every kernel has without declaring them. The first four are x, y and z each.
enum Special : Operand {
  kThreadIndex = 0,
  kBlockSize = 3,
  kBlockIndex = 6,
  kGridSize = 9,
  kLaneIndex = 12,
  kCarry,      // of add.cc and addc
  kDiscarded,  // written as _
  kSpecialCount
};

// PTX's state spaces. An instruction that names none takes a generic address, which may be in any.
enum class Space { generic, global, constant, shared, local, parameter };

// An array that the PTX declares. Variables get addresses 1 MiB apart, so an overrun of one never
// lands in the next, and each is aligned as declared and no better. All lie below 2^32, where no
// other memory does, so a generic address needs no conversion.
struct Variable {
  static constexpr int kOffsetBits = 20;

  // Who has a copy. A `parameter` is the launch's if it is the kernel's, and else a thread's.
  enum class Owner { module, launch, block, thread };

  std::string name;
  Space space;
  Owner owner;
  Address address;
  uint64_t size;
  uint64_t offset;  // in its owner's bytes
};

class Warp;

struct Instruction {
  using Run = void (*)(const Instruction&, Warp&, Mask);

  enum class Flow {
    next,
    branch,
    exit,
    barrier,     // waits for the whole block
    collective,  // waits for the lanes that its last operand names, and then runs
  };

  Run run = nullptr;
  Flow flow = Flow::next;
  bool is_guarded = false;
  bool guard_is_negated = false;
  Operand guard = 0;
  std::vector<Operand> operands;  // in the order of the text, so results come first
  int target = 0;                 // of a branch

  int rounding = FE_TONEAREST;
  bool flushes = false;    // .ftz: subnormal numbers count as zero
  bool saturates = false;  // .sat: the result is clamped to [0, 1]

  Space space = Space::generic;
  int64_t offset = 0;       // the 8 of [%rd1+8]
  bool is_ordered = false;  // volatile or atomic, and so meant to meet other threads' accesses

  std::string_view text;
};

struct Kernel {
  std::shared_ptr<const std::string> ptx;  // which each instruction's text points into
  std::string name;
  std::vector<Instruction> code;
  std::vector<Register> constants;
  int register_count = kSpecialCount;
  uint64_t max_threads = 1024;  // in a block

  std::vector<Variable> variables;
  std::vector<std::byte> module_bytes;  // tables, such as the digits of 2/pi that sin needs
  uint64_t parameter_bytes = 0;
  uint64_t shared_bytes = 0;
  uint64_t local_bytes = 0;
};

// Every kernel in a module of PTX.
std::vector<Kernel> parse(std::string ptx);

}  // namespace wick::emulator
