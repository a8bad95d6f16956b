// Instructions to words and back:
//
//   instruction   header, program, its id, origin, then its outputs and inputs
//   view          operand header, offset in bytes, then the size and stride of each dimension
//   scalar        operand header
//
// and at the end, a word for each slot.
#include "recording.hpp"

#include <algorithm>
#include <bit>

namespace wick::compiler {

namespace {

struct Header {
  Opcode opcode;
  DType compute;
  std::int16_t tf32;
  std::uint16_t outputs;
  std::uint16_t inputs;
};

struct OperandHeader {
  std::int32_t slot;  // -1 for a scalar
  std::int16_t dtype;
  std::int16_t rank;
};

constexpr size_t kInstructionWords = 4;
constexpr size_t kMostOperandWords = 2 + 2 * kMaxRank;
constexpr int64_t kHeld = 1;  // flags in a slot's word, below its size if it is new
constexpr int64_t kNew = 2;

// Origins are multiples of the widest element, so that a plan's operands keep their alignment.
constexpr int64_t kOriginStep = 16;
int64_t rounded_down(int64_t bytes) { return bytes & -kOriginStep; }

}  // namespace

// Where the storage is in the table, or would go. Multiplying by 2^64 over the golden ratio spreads
// addresses evenly, and a taken place sends us on to the next.
size_t Recording::position(const Storage* storage) const {
  const size_t mask = table_.size() - 1;
  size_t i = (std::bit_cast<size_t>(storage) * 0x9E3779B97F4A7C15ULL >> 32) & mask;
  while (table_[i] >= 0 && bindings_[table_[i]].storage.get() != storage) i = (i + 1) & mask;
  return i;
}

int Recording::slot_of(const View& view) {
  if (2 * bindings_.size() >= table_.size()) {
    table_.assign(std::max<size_t>(2 * table_.size(), 128), -1);
    for (size_t slot = 0; slot < bindings_.size(); ++slot) {
      table_[position(bindings_[slot].storage.get())] = static_cast<int>(slot);
    }
  }
  int& slot = table_[position(view.storage.get())];
  if (slot < 0) {
    slot = static_cast<int>(bindings_.size());
    const bool is_new = !view.storage->has_memory();
    bindings_.push_back({view.storage,
                         is_new ? 0 : rounded_down(view.layout.offset * size_of(view.dtype)),
                         is_new});
  }
  return slot;
}

int64_t* Recording::make_room(size_t words) {
  if (used_ + words > words_.size()) words_.resize(2 * (used_ + words));
  return words_.data() + used_;
}

int64_t* Recording::append(int64_t* out, const Argument& argument) {
  if (argument.view == nullptr) {
    scalars_.push_back(*argument.scalar);
    *out++ = std::bit_cast<int64_t>(OperandHeader{-1, 0, 0});
    return out;
  }
  const View& view = *argument.view;
  const Layout& layout = view.layout;
  const int slot = slot_of(view);
  *out++ = std::bit_cast<int64_t>(OperandHeader{slot, static_cast<std::int16_t>(view.dtype),
                                                static_cast<std::int16_t>(layout.rank())});
  *out++ = layout.offset * size_of(view.dtype) - bindings_[slot].origin;
  for (int64_t d = 0; d < layout.rank(); ++d) {
    *out++ = layout.shape[d];
    *out++ = layout.strides[d];
  }
  return out;
}

void Recording::append(const Instruction& in) {
  int64_t* out =
      make_room(kInstructionWords + kMostOperandWords * (in.outputs.size() + in.inputs.size()));
  *out++ = std::bit_cast<int64_t>(Header{in.opcode, in.compute, in.tf32,
                                         static_cast<std::uint16_t>(in.outputs.size()),
                                         static_cast<std::uint16_t>(in.inputs.size())});
  *out++ = std::bit_cast<int64_t>(in.program);
  // The address alone will not do as a key, since another program may come to have it.
  *out++ = in.program != nullptr ? static_cast<int64_t>(in.program->id()) : 0;
  *out++ = std::bit_cast<int64_t>(in.origin);
  for (const Argument& output : in.outputs) out = append(out, output);
  for (const Argument& input : in.inputs) out = append(out, input);
  used_ = static_cast<size_t>(out - words_.data());
  ++instructions_;
}

// If the only reference to a storage is ours, every tensor over it has gone, and so has every
// node of the tape that saved it. No later code can tell whether it was ever written.
void Recording::seal() {
  int64_t* out = make_room(bindings_.size());
  for (const Binding& binding : bindings_) {
    *out++ = (binding.storage.use_count() > 1 ? kHeld : 0) |
             (binding.is_new ? kNew | binding.storage->bytes() << 2 : 0);
  }
  used_ += bindings_.size();
}

void Recording::clear() {
  used_ = 0;
  instructions_ = 0;
  bindings_.clear();
  scalars_.clear();
  std::fill(table_.begin(), table_.end(), -1);
}

Graph Recording::to_graph() const {
  Graph graph{.device = device(), .slots = {}, .tasks = {}, .programs = {}};
  const int64_t* word = words_.data();
  int scalars = 0;
  std::vector<Layout::Extent> used(bindings_.size());  // in bytes from each origin

  const auto read_value = [&] {
    const auto header = std::bit_cast<OperandHeader>(*word++);
    if (header.slot < 0) return Value{.scalar = scalars++};
    Value value{.slot = header.slot, .dtype = static_cast<DType>(header.dtype)};
    const int64_t size = size_of(value.dtype);
    value.layout.offset = *word++ / size;
    for (int d = 0; d < header.rank; ++d) {
      value.layout.shape.push_back(*word++);
      value.layout.strides.push_back(*word++);
    }
    Layout::Extent& range = used[value.slot];
    range = {std::min(range.begin, value.layout.extent().begin * size),
             std::max(range.end, value.layout.extent().end * size)};
    return value;
  };

  for (int64_t i = 0; i < instructions_; ++i) {
    const auto header = std::bit_cast<Header>(word[0]);
    Task task{header.opcode, header.compute, header.tf32 != 0, std::bit_cast<const char*>(word[3]),
              std::bit_cast<const Program*>(word[1])};
    word += kInstructionWords;
    for (int k = 0; k < header.outputs; ++k) task.outputs.push_back(read_value());
    for (int k = 0; k < header.inputs; ++k) task.inputs.push_back(read_value());
    graph.tasks.push_back(std::move(task));
  }

  for (const Layout::Extent& range : used) {
    Slot slot{.is_new = (*word & kNew) != 0,
              .is_held = (*word & kHeld) != 0,
              .start = rounded_down(range.begin)};
    slot.bytes = slot.is_new ? *word >> 2 : range.end - slot.start;
    graph.slots.push_back(slot);
    ++word;
  }
  // Offsets were recorded from each origin, and now count from the start of each slot.
  for (Task& task : graph.tasks) {
    for (std::vector<Value>* values : {&task.outputs, &task.inputs}) {
      for (Value& value : *values) {
        if (value.is_view()) {
          value.layout.offset -= graph.slots[value.slot].start / size_of(value.dtype);
        }
      }
    }
  }
  return graph;
}

}  // namespace wick::compiler
