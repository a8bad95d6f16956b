// Recording: the queued instructions, split into what a plan depends on and what it does not.
//
//   structure   opcodes, programs, dtypes, layouts, and which operands share a storage
//   parameters  the storages themselves, and the values of the scalars
//
// The structure is a flat list of integers (core/encoding.hpp). It is the key into the cache of
// plans and, on a miss, it has all that is needed to make a plan. Queueing an instruction costs no
// more than appending to this list.
#pragma once

#include "graph.hpp"

namespace wick::compiler {

class Recording {
 public:
  // A view's offset is recorded relative to an *origin*, which lies just at or below the first
  // offset seen in that storage. So batch i of a large tensor has the same structure for every i,
  // and only the origin differs. Origins are multiples of the widest element's size, so that a
  // plan's operands keep their alignment.
  static constexpr int64_t kOriginStep = 16;
  struct Binding {
    std::shared_ptr<Storage> storage;
    int64_t origin;  // in bytes
    bool is_new;
  };

  void append(const Instruction& instruction);
  void seal();  // records which storages are still held; nothing can be appended afterwards
  void clear();

  // These change a sealed recording, for `freeze` and for a replay.
  void replace(const Storage& old, std::shared_ptr<Storage> other);
  void move(size_t slot, const std::shared_ptr<Storage>& storage, int64_t byte_offset);
  std::span<Scalar> scalars() { return scalars_; }

  int64_t instructions() const { return std::ssize(programs_); }
  Backend& backend() const { return bindings_.front().storage->backend(); }
  Device device() const { return bindings_.front().storage->device(); }
  bool holds(const Storage& storage) const {
    return !table_.empty() && table_[position(&storage)] >= 0;
  }

  std::span<const int64_t> structure() const { return {words_.data(), used_}; }
  std::span<const Binding> bindings() const { return bindings_; }
  std::span<const Scalar> scalars() const { return scalars_; }

  bool has_same_work(const Recording& other) const;  // the structure, and every bit of the scalars
  Graph to_graph() const;

  // The plan that last launched this recording, so that a replay can skip comparing the structure.
  mutable int64_t plan_number = -1;

 private:
  class Writer;
  class Reader;

  int64_t* make_room(size_t words);
  void grow_table(size_t slots);
  int slot_of(const View& view);
  size_t position(const Storage* storage) const;

  std::vector<int64_t> words_;
  size_t used_ = 0;
  std::vector<const Program*> programs_;  // by instruction
  std::vector<Binding> bindings_;         // by slot
  std::vector<Scalar> scalars_;
  std::vector<int> table_;  // a hash table from storage to slot; `clear` keeps its memory
};

}  // namespace wick::compiler
