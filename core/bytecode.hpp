// Bytecode: a Program as the CPU's interpreter runs it (cpu/kernels/elementwise/interpreter.hpp).
//
// The interpreter is an *accumulator machine*. The latest result stays in the processor's
// registers, and every other value lies in memory, in a numbered *slot*. So dy * (1 - y * y) is
//
//   load y      acc = y
//   mul  y      acc = acc * y
//   sub  1      acc = 1 - acc          here the accumulator is the second argument
//   mul  dy     acc = dy * acc
//   store out
//
// A value that a later step needs, other than the very next, is stored too: it is *spilled*.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace wick {

class Program;

struct Bytecode {
  Bytecode() = default;
  explicit Bytecode(const Program& program);

  // Any other code is 3 * op + position, for a ScalarOp with the accumulator as that argument.
  // The first operation is always a load. The last is a store, and has the code kFinish.
  enum Code : std::uint8_t { kLoad, kStore, kFinish };

  struct Operation {
    std::uint8_t code;
    std::array<std::uint8_t, 3> slots{};  // by argument
  };

  std::vector<Operation> operations;

  // The slots are the program's outputs, its inputs, these constants, and the spilled values.
  std::vector<double> constants;
  int spills = 0;

  // For each output, a bit for each input that is still read after that output has been written.
  std::vector<unsigned> read_later;

  int work = 0;  // for each element, in cheap operations
};

}  // namespace wick
