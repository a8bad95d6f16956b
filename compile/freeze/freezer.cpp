// The queue behind `freeze`. It does constant folding, by sorting instructions into two kinds.
//
//   w = weight * scale      depends on no input: it runs now, and w is a *constant*
//   y = x w + bias          depends on the input x: it is recorded, and y is a *variable*
//
// A recorded instruction never refers to the user's storages. Each variable is replaced by its
// *twin*, a storage of the same size that belongs to the plan. Each constant is replaced by a
// snapshot of its current values. For a matmul the snapshot is row-major, which is all the packing
// that a transposed weight needs.
//
// A variable's original storage never gets values, so it is marked as withheld (core/failure.hpp).
// Any attempt to read a variable, by whatever route, then throws.
#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <set>

#include "float_mode.hpp"
#include "frozen.hpp"
#include "kernel_list.hpp"
#include "plan.hpp"

namespace wick {

namespace {

using compiler::Plan;
using compiler::Recording;

std::shared_ptr<Storage> new_storage(int64_t bytes) {
  return std::make_shared<Storage>(Device::cpu(), bytes);
}

View new_view(const Dims& shape, DType dtype) {
  return {new_storage(shape.product() * size_of(dtype)), dtype, Layout::contiguous(shape)};
}

// The dimensions, from the one with the longest stride to the one with the shortest.
Dims memory_order(const Layout& layout) {
  Dims order = Dims::filled(layout.rank(), 0);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](int64_t d) { return std::abs(layout.strides[d]); });
  return order;
}

// A contiguous copy of x's current values, from any device. Broadcast dimensions stay broadcast.
View row_major_snapshot(const View& x) {
  Layout distinct = x.layout;
  for (int64_t d = 0; d < distinct.rank(); ++d) {
    if (distinct.strides[d] == 0) distinct.shape[d] = std::min<int64_t>(distinct.shape[d], 1);
  }
  View copy = new_view(distinct.shape, x.dtype);
  std::byte* const values = copy.data();
  if (distinct.numel() > 0) {
    const View packed{std::make_shared<Storage>(x.storage->device(), copy.storage->bytes()),
                      x.dtype, copy.layout};
    run_now({.outputs = std::array{Argument(packed)},
             .inputs = std::array{Argument(x.with(distinct))},
             .program = &Program::identity(),
             .compute = compute_type(x.dtype)});
    read(values, packed);
  }
  return copy.with(copy.layout.broadcast_to(x.shape()));
}

// The same, but keeping x's order in memory, so that an embedding's rows stay contiguous.
View snapshot(const View& x) {
  const Dims order = memory_order(x.layout);
  const View copy = row_major_snapshot(x.with(x.layout.permuted(order)));
  Dims back = order;
  for (int64_t d = 0; d < order.size(); ++d) back[order[d]] = d;
  return copy.with(copy.layout.permuted(back));
}

// Appends a buffer of x's shape and dtype. It reuses the buffer at the same index of `old` if that
// buffer matches.
const View& add_buffer(std::vector<View>& buffers, const View& x, const std::vector<View>* old) {
  const size_t i = buffers.size();
  const bool fits = old != nullptr && i < old->size() && (*old)[i].shape() == x.shape() &&
                    (*old)[i].dtype == x.dtype;
  return buffers.emplace_back(fits ? (*old)[i] : new_view(x.shape(), x.dtype));
}

class OnePlan final : public FrozenPlan {
 public:
  // `recording` is sealed. It is only ever copied, so several plans can share it.
  OnePlan(std::shared_ptr<const Recording> recording, const std::vector<View>& example_inputs,
          const std::vector<View>& example_outputs, std::vector<View> recorded,
          const FrozenPlan* predecessor = nullptr)
      : recording_(std::move(recording)), recorded_(std::move(recorded)), own_(*recording_) {
    for (const View& x : example_inputs) {
      const View& buffer =
          add_buffer(inputs, x, predecessor != nullptr ? &predecessor->inputs : nullptr);
      std::memcpy(buffer.data(), x.data(), buffer.storage->bytes());
      own_.replace(*recorded_[inputs.size() - 1].storage, buffer.storage);
    }
    for (const View& y : example_outputs) {
      const View& buffer =
          add_buffer(outputs, y, predecessor != nullptr ? &predecessor->outputs : nullptr);
      buffer.storage->memory();
      own_.replace(*recorded_[inputs.size() + outputs.size() - 1].storage, buffer.storage);
    }
    if (own_.instructions() == 0) return;  // all the results are empty
    plan_.emplace(own_, Plan::Purpose::frozen);
    arena_ = new_storage(plan_->arena_bytes());
    plan_->reserve(own_, arena_->memory());
    kernels_ = &static_cast<const cpu::KernelList&>(plan_->executable());
    // The first run measures how much scratch memory the kernels need. The second touches every
    // page, so that no later run takes a page fault. Either run may overwrite the inputs.
    run_kernels();
    context_.reserve_peak();
    run_kernels();
    context_.take_fault();
    for (size_t i = 0; i < inputs.size(); ++i) {
      std::memcpy(inputs[i].data(), example_inputs[i].data(), inputs[i].storage->bytes());
    }
  }

  std::unique_ptr<FrozenPlan> copy(const FrozenPlan* predecessor) const override {
    return std::make_unique<OnePlan>(recording_, inputs, outputs, recorded_, predecessor);
  }

  // A storage that was not new when it was recorded is a constant, or an example of an input.
  bool is_same_as(const FrozenPlan& other) const override {
    const Recording& a = *recording_;
    const auto& that = static_cast<const OnePlan&>(other);
    const Recording& b = *that.recording_;
    const auto values = [&](const Recording::Binding& x) {
      const bool is_skipped =
          x.is_new || starts.contains(x.storage.get()) || that.starts.contains(x.storage.get());
      return is_skipped ? std::string_view()
                        : std::string_view(reinterpret_cast<char*>(x.storage->memory()),
                                           x.storage->bytes());
    };
    return a.has_same_work(b) && std::ranges::equal(a.bindings(), b.bindings(), {}, values, values);
  }

  const Recording& recording() const override { return own_; }

  bool run() noexcept override {
    if (kernels_ != nullptr) run_kernels();
    return !context_.take_fault();
  }

  // The snapshots that hold variables' initial values. Parts of these may be uninitialized, as in a
  // `cat` of a constant and an input, so `is_same_as` must not compare them.
  std::set<const Storage*> starts;

 private:
  void run_kernels() {
    const cpu::FloatMode mode(cpu::FloatMode::Subnormals::flushed);
    kernels_->run(context_);
  }

  std::shared_ptr<const Recording> recording_;
  std::vector<View> recorded_;  // the inputs and then the outputs, as they are in the recording
  Recording own_;               // a copy of the recording, bound to this plan's buffers
  std::shared_ptr<Storage> arena_;
  std::optional<Plan> plan_;
  const cpu::KernelList* kernels_ = nullptr;
  cpu::Context context_ = cpu::Context::real_time();
};

class FoldingFreezer final : public Freezer {
 public:
  explicit FoldingFreezer(IsOwn is_own) : is_own_(std::move(is_own)) {}

  // If `freeze` has thrown, the program may still hold a variable. Mark each variable as lost.
  ~FoldingFreezer() override {
    for (const auto& [address, about] : known_) {
      if (!about.twin) continue;
      about.storage->backend().failures()->note_lost(
          *about.storage, {}, {Failure::Type::value, "freeze refused the function that made it."});
    }
  }

  void add_input(const View& x) override {
    const View& twin = inputs_.emplace_back(row_major_snapshot(x));
    make_variable(x, twin.storage);
  }

  void push(const Instruction& instruction) override {
    require_repeatable(instruction);
    if (instruction.opcode == Opcode::depend) return;
    const auto is_variable = [this](const Argument& x) {
      return x.view != nullptr && twin_of(*x.view) != nullptr;
    };
    if (std::ranges::any_of(instruction.inputs, is_variable) ||
        std::ranges::any_of(instruction.outputs, is_variable)) {
      return record(instruction);
    }
    for (const Argument& y : instruction.outputs) clear_if_new(*y.view);
    run_now(instruction);
    for (const Argument& y : instruction.outputs) {
      if (holds(*y.view->storage)) known_.at(y.view->storage.get()).copies.clear();
    }
  }

  void flush() override {}  // constants have been computed, and variables never will be
  bool holds(const Storage& storage) const override { return known_.contains(&storage); }

  // Each result is copied to its own output buffer. Fusion usually removes that copy.
  std::unique_ptr<FrozenPlan> finish(std::span<const View> results) override {
    require_none_kept(results);
    std::vector<View> outputs;
    for (const View& y : results) {
      append_copy(outputs.emplace_back(new_view(y.shape(), y.dtype)), recorded(y));
    }
    std::vector<View> buffers = inputs_;
    buffers.insert(buffers.end(), outputs.begin(), outputs.end());
    known_.clear();  // a twin that only the recording holds is a temporary
    recording_.seal();
    auto plan = std::make_unique<OnePlan>(std::make_shared<Recording>(std::move(recording_)),
                                          inputs_, outputs, std::move(buffers));
    plan->starts = std::move(starts_);
    return plan;
  }

 private:
  struct StorageInfo {
    std::shared_ptr<Storage> storage;  // held, so that its address is not reused
    std::shared_ptr<Storage> twin{};   // null for a constant
    // For a constant: each view that has been read, with its snapshot.
    std::vector<std::pair<View, View>> copies{};
  };

  // In `h = cell(x, h)`, with h declared outside, no existing tensor is written. But the new h
  // outlives the call, so it is still state. The sign is a variable with an extra reference.
  void require_none_kept(std::span<const View> results) const {
    for (const auto& [address, about] : known_) {
      const auto is_same = [&storage = about.storage](const View& y) {
        return y.storage == storage;
      };
      if (about.twin && about.storage.use_count() > 1 + std::ranges::count_if(results, is_same)) {
        fail<ValueError>(
            "freeze cannot take a write to a tensor from outside the function: it has kept a value "
            "that depends on an input, and no run would renew that. Make that state an input and "
            "an output.");
      }
    }
  }

  // A check of labels or indices has an output only so that a failure can be recorded on it.
  static bool writes_nothing(const Instruction& instruction) {
    return info(instruction.opcode).check == OpcodeInfo::Check::range;
  }

  void require_repeatable(const Instruction& instruction) const {
    if (is_random(instruction.opcode)) {
      fail<ValueError>(
          "freeze cannot take a random draw, since every run would repeat it. Call eval() on the "
          "model, or make the noise an input.");
    }
    for (const Argument& y : instruction.outputs) {
      if (writes_nothing(instruction) || is_own_(*y.view->storage)) continue;
      fail<ValueError>(
          "freeze cannot take a write to a tensor {} from outside the function, since no run would "
          "repeat it. Call eval() on the model, or make that state an input and an output.",
          y.view->shape());
    }
  }

  // A constant may be only partly written, as in a `cat` of a constant and an input. The rest would
  // hold whatever was in that memory before, and `export_c` would write that to a file.
  static void clear_if_new(const View& y) {
    if (y.storage->has_memory() || y.storage->device().is_remote()) return;
    const View bytes{y.storage, DType::uint8, Layout::contiguous({y.storage->bytes()})};
    run_now({.outputs = std::array{Argument(bytes)},
             .inputs = std::array{Argument(Scalar(0))},
             .program = &Program::identity(),
             .compute = DType::int64});
  }

  StorageInfo& known(const View& x) {
    return known_.try_emplace(x.storage.get(), StorageInfo{x.storage}).first->second;
  }
  Storage* twin_of(const View& x) const {
    return holds(*x.storage) ? known_.at(x.storage.get()).twin.get() : nullptr;
  }

  void make_variable(const View& x, std::shared_ptr<Storage> twin) {
    known(x).twin = std::move(twin);
    x.storage->backend().failures()->note_withheld(
        *x.storage,
        {Failure::Type::value,
         "freeze cannot take reading a value that depends on an input, since it may differ at the "
         "next run. A branch, x[mask], one_hot without a count and a copy to another device all "
         "read. Use where(), or multiply by the mask."});
  }

  // The view that replaces x in the recording: a variable's twin, or a constant's snapshot.
  View recorded(const View& x, bool for_matmul = false) {
    StorageInfo& about = known(x);
    if (about.twin) return {about.twin, x.dtype, x.layout};
    const auto take = for_matmul ? row_major_snapshot : snapshot;
    if (x.storage->may_change_unseen()) return take(x);  // the user may change it at any time
    for (const auto& [key, copy] : about.copies) {
      if (key.dtype == x.dtype && key.layout == x.layout) return copy;
    }
    return about.copies.emplace_back(View{nullptr, x.dtype, x.layout}, take(x)).second;
  }

  // Writing to a constant makes it a variable. Each run first restores the values that it has now.
  void prepare_to_write(const View& y) {
    if (twin_of(y) != nullptr) return;
    if (y.storage->is_exposed()) {
      fail<ValueError>(
          "freeze cannot take a write that depends on an input to a tensor {} that the program has "
          "a pointer to, since no run would use that pointer. Write to a clone(), and use ops in "
          "place of the pointer.",
          y.shape());
    }
    const int64_t bytes = y.storage->bytes();
    const View twin{new_storage(bytes), DType::uint8, Layout::contiguous({bytes})};
    if (y.storage->has_memory() || y.storage->device().is_remote()) {
      const View start = snapshot({y.storage, twin.dtype, twin.layout});
      starts_.insert(start.storage.get());
      append_copy(twin, start);
    }
    make_variable(y, twin.storage);
  }

  void append_copy(const View& to, const View& from) {
    if (to.layout.numel() == 0) return;
    recording_.append({.outputs = std::array{Argument(to)},
                       .inputs = std::array{Argument(from)},
                       .program = &Program::identity(),
                       .compute = compute_type(to.dtype)});
  }

  void record(Instruction instruction) {
    const size_t outputs = instruction.outputs.size();
    if (!writes_nothing(instruction)) {
      for (const Argument& y : instruction.outputs) prepare_to_write(*y.view);
    }
    // A matrix-vector product is fastest if the matrix is column-major, so snapshot it that way.
    const bool is_matmul = instruction.opcode == Opcode::matmul;
    const Dims& shape = instruction.output().shape();
    const bool is_by_columns = is_matmul && shape.size() == 2 && shape[1] == 1;
    const auto transposed = [](const View& x) { return x.with(x.layout.transposed(0, 1)); };

    std::vector<View> views(outputs + instruction.inputs.size());
    std::vector<Argument> operands;
    for (size_t i = 0; i < views.size(); ++i) {
      const Argument& x = instruction.operand(i);
      if (x.view != nullptr) {
        views[i] = is_by_columns && i == outputs ? transposed(recorded(transposed(*x.view), true))
                                                 : recorded(*x.view, is_matmul);
      }
      operands.push_back(x.view != nullptr ? views[i] : x);
    }
    instruction.outputs = std::span(operands).first(outputs);
    instruction.inputs = std::span(operands).subspan(outputs);
    recording_.append(instruction);
  }

  IsOwn is_own_;
  std::map<const Storage*, StorageInfo> known_;
  std::vector<View> inputs_;  // the inputs' twins
  std::set<const Storage*> starts_;
  Recording recording_;
};

}  // namespace

std::unique_ptr<Freezer> make_freezer(IsOwn is_own) {
  return std::make_unique<FoldingFreezer>(std::move(is_own));
}

}  // namespace wick
