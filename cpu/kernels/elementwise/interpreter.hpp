// The interpreter for Programs, so that fusion on the CPU needs no compiler.
//
// Interpreting a program for each element would spend all its time deciding what to do next.
// Running each step over the whole tensor, as separate ops do, would send every intermediate
// value through main memory. So run all the steps on a few vectors of elements at a time. The
// deciding is shared among those, and a step hands its result to the next in registers:
//
//   for each few vectors:   load -> step 1 -> step 2 -> ... -> store
//
// That crosses memory once, and the processor fetches the next elements while it works on these.
//
//   core/bytecode.hpp   the list of operations, made once for each program
//   operations.hpp      the function that does each one
//   interpreter.cpp     the way from strides and dtypes to the plain arrays that those read
#pragma once

#include "isa_target.hpp"
#include "loops/elements.hpp"

namespace wick::cpu {

// A program, and its outputs and then its inputs, each as a rectangle in memory. An output may be
// exactly an input.
class Interpreter {
 public:
  static constexpr int kMostOperands = Program::kMaxOutputs + Program::kMaxInputs;

  Interpreter(const Program& program, DType compute) : program_(program), compute_(compute) {}

  [[gnu::always_inline]] void add(const Block& block) { operands_[count_++] = {block}; }
  void add(const Scalar& value) { operands_[count_++] = {{nullptr, compute_, 0, 0}, &value}; }
  Block& operator[](size_t i) { return operands_[i].block; }

  void run(Context& context, int64_t rows, int64_t columns);

  // The same on several single rows of the compute type, with the slots set up only once. Each call
  // of `next` moves the blocks to a row and returns its length, or 0 at the end. The strides stay.
  void run_rows(Context& context, const std::function<int64_t()>& next);

  // The same for a frozen plan, whose addresses and scalars never change: all but the arithmetic
  // is done now.
  Prepared bind(int64_t rows, int64_t columns);

  struct Operand {
    Block block;
    const Scalar* scalar = nullptr;  // in place of the block's data
  };

 private:
  template <class Use>
  void simplified(int64_t rows, int64_t columns, const Use& use);

  const Program& program_;
  DType compute_;
  size_t count_ = 0;
  union {  // which leaves them without values
    Operand operands_[kMostOperands];
  };
};

}  // namespace wick::cpu
