// Lowering a unit for a graph, and the memory that its calls get.
#include "unit.hpp"

#include <algorithm>
#include <bit>

namespace wick::cuda {
namespace {

// Some units must not run concurrently: those that share large scratch memory, and those that call
// cuBLAS. Its matmuls share a workspace, and from CUDA 12.8 until 13.2, two concurrent matmuls may
// be wrong on Blackwell. So each such unit counts as writing one imaginary byte, and the dependency
// analysis then puts them in order.
constexpr Access kSerializer = {.begin = 0, .end = 1, .writes = true};

constexpr int64_t kLargeScratch = 1 << 20;

}  // namespace

Unit::Unit(std::span<const Instruction> instructions, const TiledRun* run)
    : instructions_(instructions.first(run != nullptr ? run->row_dims.size() : 1)) {
  if (run == nullptr) return;
  local_ = run->local;
  fused_mlp_.emplace(instructions_, *run);
}

void Unit::lower(Target& target) const {
  fused_mlp_ ? fused_mlp_->lower(target) : cuda::lower(instructions_[0], target);
}

Lowered::Lowered(const Unit& unit, Gpu& gpu, Shared& shared)
    : unit_(unit), gpu_(gpu), shared_(shared) {
  for (const Instruction& instruction : unit.instructions()) {
    for (const Argument& y : instruction.outputs) shared.written.push_back(y.view->storage.get());
  }
}

bool Lowered::refresh() {
  if (!operands_changed()) return false;
  std::swap(calls, previous_calls);
  calls.clear();
  unit_.lower(*this);
  return true;
}

std::vector<Access> Lowered::accesses() const {
  std::vector<Access> all;
  for (const Instruction& instruction : unit_.instructions()) {
    std::ranges::copy(accesses_of(instruction, unit_.local()), std::back_inserter(all));
  }
  if (is_serialized_) all.push_back(kSerializer);
  return all;
}

bool Lowered::launch(const GemmCall& call) {
  calls.emplace_back(call);
  is_serialized_ = true;
  return true;
}

// A unit's calls run in order, so a storage that only the pool refers to is free. Taking the first
// free storage of the right size gives the same addresses each time that the unit is lowered.
std::shared_ptr<Storage> Lowered::scratch(int64_t bytes) {
  const bool is_large = bytes >= kLargeScratch;
  if (is_large)
    bytes = static_cast<int64_t>(std::bit_ceil<uint64_t>(bytes));  // so that sizes recur
  is_serialized_ |= is_large;
  ScratchPool& pool = is_large ? shared_.large_scratch : scratch_;
  const auto free = std::ranges::find_if(pool, [&](const std::shared_ptr<Storage>& storage) {
    return storage.use_count() == 1 && storage->bytes() == bytes;
  });
  return free != pool.end() ? *free : pool.emplace_back(gpu_.scratch(bytes));
}

bool Lowered::moves(const Storage& storage) const {
  const auto found = shared_.moving.find(&storage);
  return found != shared_.moving.end() && found->second.has_moved;
}

// The first unit to ask makes the copy, and later units share it. Every unit that asks also calls
// cuBLAS, so those units are serialized, and the copy is made before any of them reads it.
View Lowered::fixed_copy(const View& x) {
  const Storage* storage = x.storage.get();
  if (!moves(*storage) || std::ranges::count(shared_.written, storage) > 0) {
    return Target::fixed_copy(x);
  }
  const int64_t bytes = x.layout.numel() * size_of(x.dtype);
  Shared::Copy& known = shared_.copies[{storage, x.layout.offset * size_of(x.dtype), bytes}];
  if (known.maker == nullptr) {
    known = {{gpu_.scratch(bytes), x.dtype, Layout::contiguous(x.shape())}, this};
  }
  if (known.maker == this) copy(known.view, x, *this);
  return {known.view.storage, x.dtype, Layout::contiguous(x.shape())};
}

// Scalars are compared by their bits, so that NaN equals itself and 0 differs from -0.
bool Lowered::operands_changed() {
  std::swap(operands_, previous_operands_);
  operands_.clear();
  for (const Instruction& instruction : unit_.instructions()) {
    // Each launch has its own fault record, so that address counts as an operand.
    const bool may_fault = info(instruction.opcode).has(OpcodeInfo::kMayFault);
    if (may_fault) operands_.push_back(reinterpret_cast<intptr_t>(fault_record()));
    for (const auto operands : {instruction.outputs, instruction.inputs}) {
      for (const auto [view, scalar] : operands) {
        if (view == nullptr) {
          operands_.insert(operands_.end(),
                           {scalar->integer(), std::bit_cast<int64_t>(scalar->real()),
                            std::bit_cast<int64_t>(scalar->imag())});
        } else if (std::ranges::count(unit_.local(), view->storage.get()) == 0) {
          operands_.push_back(reinterpret_cast<intptr_t>(view->data()));
        }
      }
    }
  }
  return operands_ != previous_operands_;
}

}  // namespace wick::cuda
