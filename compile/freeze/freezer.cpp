// The queue behind `freeze`, which sorts instructions into two kinds.
//
//   w = weight * scale      depends on no input: it runs now, and w is a *constant*
//   y = x w + bias          depends on the input x: it is recorded, and y is a *variable*
//
// A recorded instruction never mentions the user's storages. In place of a variable's it has a
// *twin*, a storage of the same size that belongs to the plan. In place of a constant it has a copy
// of the values as they are at that moment. For a matmul that copy is row-major, which for a
// weight that is read transposed is all the packing that it needs.
//
// A variable's own storage never gets values, so it is marked as withheld (core/failure.hpp). That
// is how a function that reads one is refused, however it goes about it.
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

// A copy of x's present values, from any device. Broadcast dimensions stay so.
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

// The same, with its elements in the order that they have in x. An embedding's rows then stay
// whole.
View snapshot(const View& x) {
  const Dims order = memory_order(x.layout);
  const View copy = row_major_snapshot(x.with(x.layout.permuted(order)));
  Dims back = order;
  for (int64_t d = 0; d < order.size(); ++d) back[order[d]] = d;
  return copy.with(copy.layout.permuted(back));
}

// Appends a buffer like x: the one at that place in `old`, if it fits.
const View& add_buffer(std::vector<View>& buffers, const View& x, const std::vector<View>* old) {
  const size_t i = buffers.size();
  const bool fits = old != nullptr && i < old->size() && (*old)[i].shape() == x.shape() &&
                    (*old)[i].dtype == x.dtype;
  return buffers.emplace_back(fits ? (*old)[i] : new_view(x.shape(), x.dtype));
}

class OnePlan final : public FrozenPlan {
 public:
  // `recording` is sealed. It is only ever copied, so several plans can share it.
  OnePlan(std::shared_ptr<const Recording> recording, const std::vector<View>& its_inputs,
          const std::vector<View>& its_outputs, std::vector<View> recorded,
          const FrozenPlan* predecessor = nullptr)
      : recording_(std::move(recording)), recorded_(std::move(recorded)), own_(*recording_) {
    for (const View& x : its_inputs) {
      const View& buffer =
          add_buffer(inputs, x, predecessor != nullptr ? &predecessor->inputs : nullptr);
      std::memcpy(buffer.data(), x.data(), buffer.storage->bytes());
      own_.replace(*recorded_[inputs.size() - 1].storage, buffer.storage);
    }
    for (const View& y : its_outputs) {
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
    // The first run shows how much scratch memory the kernels take. The second touches every page,
    // so that the system need not find one later. Either may write to the inputs.
    run_kernels();
    context_.reserve_peak();
    run_kernels();
    context_.take_fault();
    for (size_t i = 0; i < inputs.size(); ++i) {
      std::memcpy(inputs[i].data(), its_inputs[i].data(), inputs[i].storage->bytes());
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

  bool run() noexcept override {
    if (kernels_ != nullptr) run_kernels();
    return !context_.take_fault();
  }

  // The values that variables start with. Parts of those may never have been written, as in a `cat`
  // of a constant and an input, so they can differ between two calls that do the same.
  std::set<const Storage*> starts;

 private:
  void run_kernels() {
    const cpu::FloatMode mode(cpu::FloatMode::Subnormals::flushed);
    kernels_->run(context_);
  }

  std::shared_ptr<const Recording> recording_;
  std::vector<View> recorded_;  // the inputs and then the outputs, as they are in the recording
  Recording own_;               // the same, with this plan's buffers in their place
  std::shared_ptr<Storage> arena_;
  std::optional<Plan> plan_;
  const cpu::KernelList* kernels_ = nullptr;
  cpu::Context context_ = cpu::Context::real_time();
};

class FoldingFreezer final : public Freezer {
 public:
  explicit FoldingFreezer(IsOwn is_own) : is_own_(std::move(is_own)) {}

  // After a refusal, the program may still hold a variable.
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
    run_now(instruction);
    for (const Argument& y : instruction.outputs) {
      if (holds(*y.view->storage)) known_.at(y.view->storage.get()).copies.clear();
    }
  }

  void flush() override {}  // constants have been computed, and variables never will be
  bool holds(const Storage& storage) const override { return known_.contains(&storage); }

  // Each result is copied to a buffer of its own. Fusion usually merges that copy away.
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
  struct Known {
    std::shared_ptr<Storage> storage;  // kept, so that no other comes to have its address
    std::shared_ptr<Storage> twin{};   // of a variable
    // Of a constant: each view of it that has been read, and the copy that was taken of that.
    std::vector<std::pair<View, View>> copies{};
  };

  // In `h = cell(x, h)`, with h outside, no old tensor is written to. But the new one outlives the
  // call, and is state all the same. It shows as a variable that somebody else still holds.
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

  // A check of labels or indices has an output, but only so that a bad one can spoil it.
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

  Known& known(const View& x) {
    return known_.try_emplace(x.storage.get(), Known{x.storage}).first->second;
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

  // What stands for x in the recording: its twin, or a copy.
  View recorded(const View& x, bool is_factor = false) {
    Known& about = known(x);
    if (about.twin) return {about.twin, x.dtype, x.layout};
    const auto take = is_factor ? row_major_snapshot : snapshot;
    if (x.storage->may_change_unseen()) return take(x);  // the user may change it at any time
    for (const auto& [key, copy] : about.copies) {
      if (key.dtype == x.dtype && key.layout == x.layout) return copy;
    }
    return about.copies.emplace_back(View{nullptr, x.dtype, x.layout}, take(x)).second;
  }

  // A constant that is written to becomes a variable, and starts each run with its present values.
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
    // A matrix times a column is best read column by column.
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
  std::map<const Storage*, Known> known_;
  std::vector<View> inputs_;  // their twins
  std::set<const Storage*> starts_;
  Recording recording_;
};

}  // namespace

std::unique_ptr<Freezer> make_freezer(IsOwn is_own) {
  return std::make_unique<FoldingFreezer>(std::move(is_own));
}

}  // namespace wick
