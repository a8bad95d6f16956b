// Encoding instructions as the key of a plan, and decoding that key into a graph. The key is the
// instructions' encodings in order, followed by one word for each slot.
#include "recording.hpp"

#include <algorithm>
#include <bit>

namespace wick::compiler {

namespace {

constexpr int64_t kHeld = 1;  // flags in a slot's word; a new slot's size is in the bits above them
constexpr int64_t kNew = 2;

int64_t rounded_down(int64_t bytes) { return bytes & -Recording::kOriginStep; }

}  // namespace

// The storage's position in the hash table, or the empty position where it would go. Multiplying by
// 2^64 over the golden ratio spreads addresses evenly (Fibonacci hashing). On a collision, the next
// position is tried (linear probing).
size_t Recording::position(const Storage* storage) const {
  const size_t mask = table_.size() - 1;
  size_t i = (std::bit_cast<size_t>(storage) * 0x9E3779B97F4A7C15ULL >> 32) & mask;
  while (table_[i] >= 0 && bindings_[table_[i]].storage.get() != storage) i = (i + 1) & mask;
  return i;
}

// Every operand of every call comes through here, and most of them have a slot already.
inline int Recording::slot_of(const View& view) {
  int& slot = table_[position(view.storage.get())];
  if (slot >= 0) return slot;
  const bool is_new = !view.storage->has_memory();
  const int64_t origin = is_new ? 0 : rounded_down(view.layout.offset * size_of(view.dtype));
  bindings_.push_back({view.storage, origin, is_new});
  return slot = static_cast<int>(bindings_.size()) - 1;
}

// Keeps the table sparse for this many slots, so that collisions are rare.
void Recording::grow_table(size_t slots) {
  table_.assign(std::bit_ceil(8 * slots), -1);
  for (size_t slot = 0; slot < bindings_.size(); ++slot) {
    table_[position(bindings_[slot].storage.get())] = static_cast<int>(slot);
  }
}

int64_t* Recording::make_room(size_t words) {
  if (used_ + words > words_.size()) words_.resize(2 * (used_ + words));
  return words_.data() + used_;
}

class Recording::Writer {
 public:
  Writer(Recording& recording, int64_t* out) : recording_(recording), out_(out) {}
  const int64_t* end() const { return out_; }

  void integer(int64_t value) { *out_++ = value; }
  void name(const char* text) { integer(std::bit_cast<int64_t>(text)); }
  void scalar(const Scalar& value) { recording_.scalars_.push_back(value); }

  // The key holds the program's id and not its address, which a later program might reuse.
  void program(const Program* value) {
    integer(value != nullptr ? static_cast<int64_t>(value->id()) + 1 : 0);
    recording_.programs_.push_back(value);
  }

  // The offset is in bytes from the slot's origin.
  std::pair<int64_t, int64_t> locate(const View& view) {
    const int slot = recording_.slot_of(view);
    return {slot, view.layout.offset * size_of(view.dtype) - recording_.bindings_[slot].origin};
  }

 private:
  Recording& recording_;
  int64_t* out_;
};

class Recording::Reader {
 public:
  explicit Reader(const Recording& recording) : recording_(recording) {}

  int64_t integer() { return recording_.words_[words_++]; }
  const char* name() { return std::bit_cast<const char*>(integer()); }
  int scalar() { return scalars_++; }
  static int slot(int64_t number) { return static_cast<int>(number); }
  const Program* program() {
    integer();
    return recording_.programs_[programs_++];
  }

 private:
  const Recording& recording_;
  size_t words_ = 0;  // how many of each have been read
  int scalars_ = 0;
  size_t programs_ = 0;
};

void Recording::append(const Instruction& instruction) {
  const size_t most_slots =
      bindings_.size() + instruction.outputs.size() + instruction.inputs.size();
  if (4 * most_slots > table_.size()) grow_table(most_slots);
  Writer writer(*this, make_room(encoding::max_integers(instruction)));
  const std::pair before(programs_.size(), scalars_.size());
  try {
    encoding::encode(instruction, writer);
  } catch (const std::bad_alloc&) {  // half an instruction would corrupt the recording
    programs_.resize(before.first);
    scalars_.resize(before.second);
    throw;
  }
  used_ = static_cast<size_t>(writer.end() - words_.data());
}

// If the recording holds the only reference to a storage, then no tensor views it and no node of
// the tape has saved it. No later code can tell whether that storage was ever written.
void Recording::seal() {
  int64_t* out = make_room(bindings_.size());
  for (const Binding& binding : bindings_) {
    *out++ = (binding.storage.use_count() > 1 ? kHeld : 0) |
             (binding.is_new ? kNew | binding.storage->bytes() << 2 : 0);
  }
  used_ += bindings_.size();
}

void Recording::replace(const Storage& old, std::shared_ptr<Storage> other) {
  const auto is_old = [&](const Binding& binding) { return binding.storage.get() == &old; };
  const auto found = std::ranges::find_if(bindings_, is_old);
  if (found != bindings_.end()) found->storage = std::move(other);
}

void Recording::move(size_t slot, const std::shared_ptr<Storage>& storage, int64_t byte_offset) {
  bindings_[slot].storage = storage;
  bindings_[slot].origin = rounded_down(byte_offset);
}

bool Recording::has_same_work(const Recording& other) const {
  const auto bits = [](const Scalar& x) {
    return std::array{x.integer(), std::bit_cast<int64_t>(x.real()),
                      std::bit_cast<int64_t>(x.imag())};
  };
  return std::ranges::equal(structure(), other.structure()) &&
         std::ranges::equal(scalars_, other.scalars_, {}, bits, bits);
}

void Recording::clear() {
  used_ = 0;
  plan_number = -1;
  programs_.clear();
  bindings_.clear();
  scalars_.clear();
  std::fill(table_.begin(), table_.end(), -1);
}

Graph Recording::to_graph() const {
  Graph graph{.device = device(), .slots = {}, .tasks = {}, .programs = {}, .fused_into = {}};
  graph.fused_into.resize(instructions(), -1);
  Reader reader(*this);
  for (int i = 0; i < instructions(); ++i) graph.tasks.push_back({encoding::decode(reader), i});

  const auto for_all_views = [&](const auto& visit) {
    for (Task& task : graph.tasks)
      for_each_view(task, [&](Value& value) { visit(value, size_of(value.dtype)); });
  };

  // If a storage already has memory, its slot is just the range of bytes that the tasks touch.
  std::vector<Layout::Extent> touched(bindings_.size());  // relative to each slot's origin
  for_all_views([&](Value& value, int64_t size) {
    value.layout.offset /= size;
    const auto [begin, end] = value.layout.extent();
    Layout::Extent& range = touched[value.slot];
    range = {std::min(range.begin, begin * size), std::max(range.end, end * size)};
  });
  for (const Layout::Extent& range : touched) {
    const int64_t word = reader.integer();
    Slot slot{.is_new = (word & kNew) != 0,
              .is_held = (word & kHeld) != 0,
              .start = rounded_down(range.begin)};
    slot.bytes = slot.is_new ? word >> 2 : range.end - slot.start;
    graph.slots.push_back(slot);
  }

  // From here on, offsets count from the start of each slot.
  for_all_views([&](Value& value, int64_t size) {
    value.layout.offset -= graph.slots[value.slot].start / size;
  });
  return graph;
}

}  // namespace wick::compiler
