// Instruction: the narrow waist between the ops above and the devices below.
//
// An op checks its arguments and then lowers itself to a few of these: an opcode, and the
// views and scalars it works on. A backend knows nothing else; no autograd, no modules. Running
// on a GPU, tracing and `compile` are all just things to do with this stream.
//
// An instruction points to its operands and owns none, so making one allocates nothing.
//
// Read next: backend.hpp, then cpu/backend.cpp.
#pragma once

#include <span>
#include <wick/scalar.hpp>

#include "program.hpp"
#include "storage.hpp"

namespace wick {

// Each is given as  outputs <- inputs.  Operands may have any strides unless it says otherwise.
// An output never overlaps itself, another output or an input, except that the outputs of
// `elementwise` and `foreach` may be exactly an input. No output is empty.
enum class Opcode : std::uint8_t {
  // ys <- program(xs), in the compute type. The ys have one shape; each x is a scalar, or a
  // view that broadcasts to that shape. Operands may have any dtypes.
  elementwise,

  // The same program on several groups of operands at once: an optimizer's update.
  // ys of group 0, ys of group 1, ... <- xs of group 0, xs of group 1, ..., shared scalars.
  // A group's views are contiguous, of one shape and of the compute type.
  foreach,

  // y <- x, where y has x's rank and a size of 1 along each reduced dimension. Sums accumulate
  // in a wider type or in blocks. NaN propagates. x may be empty, except for max and min.
  sum,
  mean,
  prod,
  max,
  min,

  // These work along the last dimension; the op moves the one it wants there, for free.
  argmax,           // index[..., 1] <- x[..., n]
  argmin,           //
  sort_ascending,   // values[..., n], indices[..., n] <- x[..., n]; stable
  sort_descending,  //
  cumsum,           // y[..., n] <- x[..., n]
  softmax,          //
  log_softmax,      //

  // So do these. Indices are int64. One out of range is skipped, and `gather` gives 0 for it.
  gather,  // y[..., m] <- x[..., n], index[..., m];  y[..., i] = x[..., index[..., i]]
  // y[..., n] <- source[..., m], index[..., m], order[..., m], where the last two come from
  // sorting the user's index:  y[..., index[..., i]] = or += source[..., order[..., i]].
  // Equal indices are then neighbours, so one thread can settle them all, in a fixed order and
  // without atomics: `scatter` keeps the last and `scatter_add` sums in a wider type.
  scatter,
  scatter_add,

  // y[..., m, n] <- a[..., m, k], b[..., k, n], all of one dtype and rank; the batch sizes of a
  // and b broadcast, and k may be 0. With a program, the "epilogue", it is
  //   ys <- program(a b, more inputs...)
  // as in `elementwise`. The first y is contiguous and has the dtype of a.
  matmul,

  // loss[], slope[n, c] <- logits[n, c], labels[n], ignore_index, is_mean.  The sum or mean of
  // the rows' cross-entropy, and (if that output is given) its derivative by the logits.
  // The outputs are contiguous. A bad label is a Fault, and its row adds nothing.
  cross_entropy,

  // These fill a contiguous y. The random ones follow philox.hpp.
  iota,      // int64 y <- ;  0, 1, 2, ...
  uniform,   // float32 or float64 y <- seed, offset
  normal,    //
  integers,  // int64 y <- seed, offset, range

  // <- x, low, high.  It is a Fault if an element of x is not within [low, high].
  check_index,
  check_label,
  check_probability,
  check_divisor,  // x is `divisor != 0`
};
inline constexpr int kOpcodeCount = static_cast<int>(Opcode::check_divisor) + 1;

const char* to_string(Opcode opcode);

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
  bool tf32 = false;               // matmul may use TF32
  const char* origin = nullptr;    // the op that the user called, for errors that come late

  const View& output(size_t i = 0) const { return *outputs[i].view; }
  const View& input(size_t i = 0) const { return *inputs[i].view; }
  const Scalar& scalar(size_t i) const { return *inputs[i].scalar; }

  // How the operands of `foreach` divide up.
  size_t groups() const { return outputs.size() / program->outputs().size(); }
  size_t views_per_group() const;
};

// Throws unless the instruction keeps all the rules above and stays inside its storages, so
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
