// The encoding: an instruction as a list of integers, and back.
//
//   instruction   opcode and attributes, counts of operands, op's name, program, operand...
//   view          storage's number, offset, dtype and rank, then each size and stride
//   scalar        -1, its value
//
// `compile` keeps such a list as the key to a plan, and a remote device sends it to its server.
// They differ only in how they write down what an instruction merely points to:
//
//                   in a plan's key                       on the wire
//   an integer      eight bytes                           as few bytes as it needs
//   a storage       0, 1, 2, ... in order of appearance   the id that the client gave it
//   a scalar        nothing: a plan serves any value      its value
//   a program       its id                                its steps
//   an op's name    its address                           its text
//
// So `encode` and `decode` leave those five to their `Writer` and `Reader`.
//
// Read next: compile/recording.cpp and extras/remote/wire.cpp, which are the two of each.
#pragma once

#include <functional>
#include <vector>

#include "instruction.hpp"

namespace wick::encoding {

inline constexpr int64_t kMostOperands = 8192;  // of outputs, and of inputs

// Small fields share an integer, as the digits of a number in this base.
inline constexpr int64_t kDigit = 16;
static_assert(kDTypeCount <= kDigit && kMaxRank < kDigit);

// An operand as it is decoded. It has a number, a "slot", in place of its storage or its scalar.
struct Value {
  int slot = -1;
  int scalar = -1;  // one of the two is set
  DType dtype = DType::float32;
  Layout layout{};
  bool in_place = false;  // of an output, as its instruction had it; fusion may mix the two kinds

  bool is_view() const { return slot >= 0; }
  friend bool operator==(const Value&, const Value&) = default;
};

// An instruction as it is decoded.
struct Task {
  Instruction head;  // all of it but the operands
  std::vector<Value> outputs{};
  std::vector<Value> inputs{};

  const Value& operand(size_t i) const {  // counting the outputs first
    return i < outputs.size() ? outputs[i] : inputs[i - outputs.size()];
  }
};

// A task made an instruction again, with the operands that it points to.
class Bound {
 public:
  // `scalars` must outlive it.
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

// No instruction takes more integers than this, if each of the five kinds above takes one.
inline size_t most_integers(const Instruction& in) {
  return 4 + (3 + 2 * kMaxRank) * (in.outputs.size() + in.inputs.size());
}

template <class Writer>
void encode(const Instruction& in, Writer& out) {
  const int64_t flags = (in.tf32 ? 1 : 0) + (in.in_place ? 2 : 0);
  out.integer((static_cast<int64_t>(in.opcode) * kDigit + static_cast<int64_t>(in.compute)) *
                  kDigit +
              flags);
  out.integer(std::ssize(in.outputs) * (kMostOperands + 1) + std::ssize(in.inputs));
  out.name(in.origin);
  out.program(in.program);
  for (const auto operands : {in.outputs, in.inputs}) {
    for (const Argument& operand : operands) {
      if (operand.view == nullptr) {
        out.integer(-1);
        out.scalar(*operand.scalar);
        continue;
      }
      const Layout& layout = operand.view->layout;
      const auto [storage, offset] = out.locate(*operand.view);
      out.integer(storage);
      out.integer(offset);
      const int64_t rank = layout.rank();
      out.integer(rank * kDigit + static_cast<int64_t>(operand.view->dtype));
      for (int64_t d = 0; d < rank; ++d) {
        out.integer(layout.shape[d]);
        out.integer(layout.strides[d]);
      }
    }
  }
}

// `value`, or a ValueError unless it is from 0 to `count` - 1. The integers may come from anyone.
int64_t within(int64_t value, int64_t count, const char* what);

// What it gives has fields that are in range, but has yet to be validated.
template <class Reader>
Task decode(Reader& in) {
  const auto dtype = [](int64_t digits) {
    return static_cast<DType>(within(digits % kDigit, kDTypeCount, "dtype"));
  };
  const auto operand = [&] {
    const int64_t storage = in.integer();
    if (storage == -1) return Value{.scalar = in.scalar()};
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

  Task task;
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
