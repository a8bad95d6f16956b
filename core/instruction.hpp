// Instruction: all that passes from the ops above to the devices below.
//
// An op checks its arguments and then describes its work as a few of these: an opcode, and the
// views and scalars it works on. A backend sees nothing else: no tape, and no modules. Running
// on a GPU, tracing and `compile` are all just things to do with this stream.
//
// An instruction points to its operands and owns none, so making one allocates nothing.
//
// Read next: program.hpp, for what an elementwise instruction does to each element. opcodes.inc
// lists the opcodes.
#pragma once

#include <span>
#include <wick/scalar.hpp>

#include "opcodes/opcodes.hpp"
#include "program.hpp"
#include "storage.hpp"

namespace wick {

// A view or a scalar, by reference.
struct Argument {
  Argument() = default;
  Argument(const View& its_view) : view(&its_view) {}
  Argument(const Scalar& its_scalar) : scalar(&its_scalar) {}

  const View* view = nullptr;
  const Scalar* scalar = nullptr;
};

struct Instruction {
  Opcode opcode = Opcode::elementwise;
  std::span<const Argument> outputs{};
  std::span<const Argument> inputs{};
  const Program* program = nullptr;
  DType compute = DType::float32;  // of the program
  bool tf32 = false;               // its matmuls may use TF32

  // `dispatch` sets these two, for errors that come late (failure.hpp).
  const char* origin = nullptr;  // the op that the user called
  bool in_place = false;         // it changes a tensor from before that op, and not the op's result

  double* elapsed_us = nullptr;  // in a compiled plan: where a KernelTimer adds up its time

  const View& output(size_t i = 0) const { return *outputs[i].view; }
  const View& input(size_t i = 0) const { return *inputs[i].view; }
  const Scalar& scalar(size_t i) const { return *inputs[i].scalar; }
  const Argument& operand(size_t i) const {  // counting the outputs first
    return i < outputs.size() ? outputs[i] : inputs[i - outputs.size()];
  }

  // How the operands of `foreach` divide up.
  size_t groups() const { return outputs.size() / program->outputs().size(); }
  size_t views_per_group() const;
  bool is_number_in_each_group(size_t view) const;  // whether that input is always 0-dim

  Dims broadcast_shape() const;  // of all its views together
};

// `shape` with a size of 1 in each of those dimensions.
Dims without_dims(Dims shape, DimSet dims);

// Throws unless the instruction keeps the rules of opcodes.inc and stays inside its storages, so
// that a backend can run it without further checks.
void validate(const Instruction& instruction);

// One line, such as "sum s1 float32[1, 3] <- s0 float32[2, 3]". `names` holds the storages met
// so far, which are numbered in that order.
std::string to_string(const Instruction& instruction, std::vector<const Storage*>& names);

// A bad value, found while an instruction ran.
struct Fault {
  Opcode opcode;  // one of the checks; `cross_entropy` reports check_label
  Scalar value;
  Scalar low;
  Scalar high;
};
[[noreturn]] void throw_fault(const Fault& fault);

}  // namespace wick
