// The interpreter for Programs, so that fusion on the CPU needs no run-time compiler.
//
// Interpreting a program once for each element would spend nearly all the time on dispatch, that
// is, on deciding what to do next. Running each step over the whole tensor, as separate ops do,
// would send every intermediate value through main memory. So run all the steps on a few vectors of
// elements at a time. Those elements share the cost of dispatch, and each step passes its result to
// the next in registers:
//
//   for each group of vectors:   load -> step 1 -> step 2 -> ... -> store
//
// That is one pass over memory, and the processor prefetches the next elements as it computes.
//
//   core/bytecode.hpp   the list of operations, made once for each program
//   operations.hpp      the function that runs each operation, on contiguous arrays
//   interpreter.cpp     the conversion of any strides and dtypes to such arrays
#pragma once

#include "isa_target.hpp"
#include "loops/elements.hpp"

namespace wick::cpu {

// A program and its operands, each a 2-d Block or a scalar. Add the outputs first, and then the
// inputs. An output may be exactly an input.
class Interpreter {
 public:
  static constexpr int kMostOperands = Program::kMaxOutputs + Program::kMaxInputs;

  Interpreter(const Program& program, DType compute) : program_(program), compute_(compute) {}

  [[gnu::always_inline]] void add(const Block& block, const View* view = nullptr) {
    operands_[count_++] = {block, nullptr, view};
  }
  void add(const Scalar& value) { operands_[count_++] = {{nullptr, compute_, 0, 0}, &value}; }
  Block& operator[](size_t i) { return operands_[i].block; }

  void run(Context& context, int64_t rows, int64_t columns);

  // Runs on several separate rows of the compute type, and sets up the slots once. Each call of
  // `next` points the blocks at a new row and returns its length, or 0 at the end. It must not
  // change the strides.
  void run_rows(Context& context, const std::function<int64_t()>& next);

  // For a plan. It resolves the tiles and the operands now, and returns a kernel that only binds
  // addresses and scalars. Each block must start at the first element of its view. A frozen plan's
  // addresses and scalars never change, so those are bound now as well. Returns null for an
  // integer program in any other plan, where a later scalar may need a wider type.
  Prepared prepare(int64_t rows, int64_t columns, bool is_frozen);

  struct Operand {
    Block block;
    const Scalar* scalar = nullptr;  // in place of the block's data
    const View* view = nullptr;      // from which a prepared kernel takes the block's new address
  };

 private:
  template <class Use>
  void with_tiling(int64_t rows, int64_t columns, const Use& use);

  const Program& program_;
  DType compute_;
  size_t count_ = 0;
  union {  // so that the array is left uninitialized
    Operand operands_[kMostOperands];
  };
};

}  // namespace wick::cpu
