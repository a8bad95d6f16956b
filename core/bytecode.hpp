// Bytecode: a Program as the CPU's interpreter runs it (cpu/kernels/elementwise/interpreter.hpp).
//
// The interpreter is an *accumulator machine*. The latest result stays in the processor's
// registers, and every other value is in memory, in a numbered *slot*. So dy * (1 - y * y) is
//
//   load y      acc = y
//   mul  y      acc = acc * y
//   sub  1      acc = 1 - acc          here the accumulator is the second argument
//   mul  dy     acc = dy * acc
//   store out
//
// A result that is needed after the very next step must be stored in a slot: it is *spilled*.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace wick {

class Program;

struct Bytecode {
  Bytecode() = default;
  explicit Bytecode(const Program& program);

  // Every other code is 3 * op + position, where op is a ScalarOp, and position says which of its
  // arguments is the accumulator. The first operation is always a load. The last is a store, and
  // has the code kFinish.
  enum Code : std::uint8_t { kLoad, kStore, kFinish };

  struct Operation {
    std::uint8_t code;
    std::array<std::uint8_t, 3> slots{};  // the slot of each argument
  };

  std::vector<Operation> operations;

  // The slots are, in order: the outputs, the inputs, these constants, and the spilled values.
  std::vector<double> constants;
  int spills = 0;

  // For each output, a bit for each input that is still read after that output has been written.
  std::vector<unsigned> read_later;

  int work = 0;  // the estimated cost per element, where an addition counts as 1
};

}  // namespace wick
