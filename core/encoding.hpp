// The encoding: serializes an instruction to a list of integers, and deserializes it.
//
//   instruction   opcode and attributes, counts of operands, op's name, program, operand...
//   view          storage's number, offset, dtype and rank, then each size and stride
//   scalar        -1, its value
//   repeat        -2
//
// An in-place update, such as an optimizer's, lists each of its outputs again among its inputs, in
// the same order. Such an input is a *repeat*: it stands for the first output not yet repeated.
//
// `compile` uses such a list as the key of its plan cache, and a remote device sends the list to
// its server. The two uses differ only in how they write these five things:
//
//                   in a plan's key                       on the wire
//   an integer      eight bytes                           as few bytes as it needs
//   a storage       0, 1, 2, ... in order of appearance   the id that the client gave it
//   a scalar        nothing: a plan serves any value      its value
//   a program       its id                                its steps
//   an op's name    its address                           its text
//
// So `encode` and `decode` delegate those five to a `Writer` and a `Reader`.
//
// Read next: compile/recording.cpp and extras/remote/wire.cpp, for the two uses.
#pragma once

#include <functional>
#include <vector>

#include "instruction.hpp"

namespace wick::encoding {

inline constexpr int64_t kMostOperands = 8192;  // the limit on outputs, and also on inputs

inline constexpr int64_t kScalar = -1;
inline constexpr int64_t kRepeat = -2;

// Small fields are packed into one integer, as the digits of a number in this base.
inline constexpr int64_t kDigit = 16;
static_assert(kDTypeCount <= kDigit && kMaxRank < kDigit);

// A decoded operand. It refers to its storage by a number, its "slot", or to a scalar by index.
struct Value {
  int slot = -1;
  int scalar = -1;  // exactly one of `slot` and `scalar` is set
  DType dtype = DType::float32;
  Layout layout{};
  // For an output: Instruction::in_place of the instruction that it came from. It is kept for each
  // output because a fused task may have outputs of both kinds.
  bool in_place = false;

  bool is_view() const { return slot >= 0; }
  friend bool operator==(const Value&, const Value&) = default;
};

// A decoded instruction.
struct Task {
  Instruction head;  // everything except the operands
  std::vector<Value> outputs{};
  std::vector<Value> inputs{};

  const Value& operand(size_t i) const {  // counting the outputs first
    return i < outputs.size() ? outputs[i] : inputs[i - outputs.size()];
  }
};

// A task bound to real storages and scalars. It holds a runnable Instruction and its operands.
class Bound {
 public:
  // `scalars` must outlive this object.
  Bound(const Task& task, const std::function<View(const Value&)>& view_for,
        std::span<const Scalar> scalars);
  Bound(const Bound&) = delete;
  Bound& operator=(const Bound&) = delete;

  const Instruction& instruction() const { return instruction_; }

 private:
  std::vector<View> views_;
  std::vector<Argument> arguments_;
  Instruction instruction_;
};

// An upper bound on the encoded length, if each of the five things above takes one integer.
inline size_t max_integers(const Instruction& in) {
  return 4 + (3 + 2 * kMaxRank) * (in.outputs.size() + in.inputs.size());
}

// This is always inlined, so that a Writer's position can stay in a register.
template <class Writer>
[[gnu::always_inline]] inline void encode(const Instruction& in, Writer& out) {
  const int64_t flags = (in.tf32 ? 1 : 0) + (in.in_place ? 2 : 0);
  out.integer((static_cast<int64_t>(in.opcode) * kDigit + static_cast<int64_t>(in.compute)) *
                  kDigit +
              flags);
  out.integer(std::ssize(in.outputs) * (kMostOperands + 1) + std::ssize(in.inputs));
  out.name(in.origin);
  out.program(in.program);
  const auto write_view = [&out](const View& view) {
    const auto [storage, offset] = out.locate(view);
    out.integer(storage);
    out.integer(offset);
    const int64_t rank = view.layout.rank();
    out.integer(rank * kDigit + static_cast<int64_t>(view.dtype));
    for (int64_t d = 0; d < rank; ++d) {
      out.integer(view.layout.shape[d]);
      out.integer(view.layout.strides[d]);
    }
  };
  for (const Argument& output : in.outputs) write_view(*output.view);
  auto unrepeated = in.outputs.begin();
  for (const Argument& input : in.inputs) {
    if (input.view == nullptr) {
      out.integer(kScalar);
      out.scalar(*input.scalar);
    } else if (unrepeated != in.outputs.end() && input.view == unrepeated->view) {
      out.integer(kRepeat);
      ++unrepeated;
    } else {
      write_view(*input.view);
    }
  }
}

// Returns `value` if it is in [0, count), and otherwise throws ValueError. The integers that are
// decoded may come from an untrusted client.
int64_t within(int64_t value, int64_t count, const char* what);

// Every field of the result is in range, but the task must still be validated before it runs.
template <class Reader>
Task decode(Reader& in) {
  const auto dtype = [](int64_t digits) {
    return static_cast<DType>(within(digits % kDigit, kDTypeCount, "dtype"));
  };
  Task task;
  int64_t repeats = 0;
  const auto operand = [&] {
    const int64_t storage = in.integer();
    if (storage == kScalar) return Value{.scalar = in.scalar()};
    if (storage == kRepeat) {
      Value output = task.outputs[within(repeats++, std::ssize(task.outputs), "repeated output")];
      output.in_place = false;
      return output;
    }
    Value value{.slot = in.slot(storage)};
    value.layout.offset = in.integer();
    const int64_t digits = in.integer();
    value.dtype = dtype(digits);
    for (int64_t rank = within(digits / kDigit, kMaxRank + 1, "rank"); rank > 0; --rank) {
      value.layout.shape.push_back(in.integer());
      value.layout.strides.push_back(in.integer());
    }
    return value;
  };

  const int64_t digits = in.integer();
  task.head.opcode =
      static_cast<Opcode>(within(digits / kDigit / kDigit, std::ssize(kOpcodes), "opcode"));
  task.head.compute = dtype(digits / kDigit);
  task.head.tf32 = (digits & 1) != 0;
  task.head.in_place = (digits & 2) != 0;
  const int64_t counts = in.integer();
  const int64_t outputs =
      within(counts / (kMostOperands + 1), kMostOperands + 1, "count of outputs");
  const int64_t inputs = within(counts % (kMostOperands + 1), kMostOperands + 1, "count of inputs");
  task.head.origin = in.name();
  task.head.program = in.program();
  task.outputs.reserve(outputs);
  task.inputs.reserve(inputs);
  for (int64_t i = 0; i < outputs; ++i) task.outputs.push_back(operand());
  for (Value& output : task.outputs) output.in_place = task.head.in_place;
  for (int64_t i = 0; i < inputs; ++i) task.inputs.push_back(operand());
  return task;
}

}  // namespace wick::encoding
