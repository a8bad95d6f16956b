// Instruction: the only interface between the ops above and the devices below.
//
// An op checks its arguments, and then describes its work as a few instructions. Each is an opcode,
// with the views and scalars to work on. A backend sees nothing else: no tape, and no modes. So the
// stream of instructions is Wick's intermediate representation. Running on a GPU, tracing and
// `compile` are all just different ways to consume that stream.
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

// An operand of an instruction: a pointer to either a view or a scalar.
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
  DType compute = DType::float32;  // the type that the program computes in
  bool tf32 = false;               // whether matmuls may use TF32

  // `dispatch` sets these two, for late errors (failure.hpp).
  const char* origin = nullptr;  // the op that the user called
  bool in_place = false;         // the output existed before that op, and is not its result

  double* elapsed_us = nullptr;  // in a compiled plan, a KernelTimer adds the kernel's time here

  const View& output(size_t i = 0) const { return *outputs[i].view; }
  const View& input(size_t i = 0) const { return *inputs[i].view; }
  const Scalar& scalar(size_t i) const { return *inputs[i].scalar; }
  const Argument& operand(size_t i) const {  // counting the outputs first
    return i < outputs.size() ? outputs[i] : inputs[i - outputs.size()];
  }

  // A `foreach` instruction runs its program on several groups of operands (opcodes.inc).
  size_t groups() const { return outputs.size() / program->outputs().size(); }
  size_t views_per_group() const;
  bool is_number_in_each_group(size_t view) const;  // whether that input is 0-dim in every group

  Dims broadcast_shape() const;  // the shape that all the views broadcast to
};

// `shape` with a size of 1 in each of `dims`: the shape of a reduction over `dims`.
Dims without_dims(Dims shape, DimSet dims);

// Throws unless the instruction meets the requirements in opcodes.inc and stays inside its
// storages. A backend can run a valid instruction without further checks.
void validate(const Instruction& instruction);

// One line, such as "sum s1 float32[1, 3] <- s0 float32[2, 3]". `names` lists the storages seen so
// far, and storage i of that list is printed as s<i>.
std::string to_string(const Instruction& instruction, std::vector<const Storage*>& names);

// A value outside [low, high], such as a bad index or label, found while an instruction ran.
struct Fault {
  Opcode opcode;  // one of the check_* opcodes; `cross_entropy` reports check_label
  Scalar value;
  Scalar low;
  Scalar high;
};
[[noreturn]] void throw_fault(const Fault& fault);

}  // namespace wick
