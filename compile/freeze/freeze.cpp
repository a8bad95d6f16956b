// The part of `freeze` that works with tensors. wick/freeze.hpp has the idea.
#include <algorithm>
#include <set>
#include <wick/freeze.hpp>

#include "frozen.hpp"
#include "fused.hpp"

namespace wick {

namespace {

const View& buffer_at(const std::vector<View>& buffers, size_t i, const char* what) {
  if (i >= buffers.size()) {
    fail<IndexError>("there is no {} {}: the frozen function has {}.", what, i, buffers.size());
  }
  return buffers[i];
}

void* data_of(const std::vector<View>& buffers, size_t i, DType dtype, const char* what) {
  const View& buffer = buffer_at(buffers, i, what);
  if (buffer.dtype != dtype)
    fail<DTypeError>("{} {} holds {}, not {}.", what, i, buffer.dtype, dtype);
  return buffer.data();
}

using Function = detail::ListFunction;

std::unique_ptr<FrozenPlan> record_call(const Function& function,
                                        const std::vector<Tensor>& examples, StoragesMade& made) {
  const detail::Override<StoragesMade*> watching(storages_made, &made);
  const std::unique_ptr<Freezer> freezer = make_freezer([&](const Storage& storage) {
    const auto found = made.find(&storage);
    return found != made.end() && !found->second.expired();  // if expired, the address was reused
  });
  const detail::Override<Queue*> queueing(detail::modes.queue, freezer.get());
  const AnomalyGuard unwatched(false);  // anomaly detection would read every value

  std::vector<Tensor> inputs;
  for (const Tensor& example : examples) {
    freezer->add_input(view_of(inputs.emplace_back(example.detach().clone())));
  }
  std::vector<View> results;
  for (const Tensor& y : function(inputs)) results.push_back(view_of(y));
  inputs.clear();  // only the results may still be held
  return freezer->finish(results);
}

// The bytes of each tensor that a call made, and that the program still holds.
std::multiset<std::string> kept_values(const StoragesMade& made) {
  std::multiset<std::string> all;
  for (const auto& [address, held] : made) {
    const std::shared_ptr<Storage> storage = held.lock();
    if (!storage) continue;
    std::string bytes(storage->bytes(), '\0');
    if (storage->has_memory())
      read(bytes.data(), {storage, DType::uint8, Layout::contiguous({storage->bytes()})});
    all.insert(std::move(bytes));
  }
  return all;
}

}  // namespace

// A function must keep no state, but one call cannot show that. A tensor that outlives the call may
// be a harmless cache, such as a mask, or it may be state, as in `phase = phase + 1`. State may
// also need no new tensor at all, as when two tensors are swapped. So call the function twice.
// Without state, the second call records the same plan, and leaves no new values behind.
std::unique_ptr<FrozenPlan> record_plan(const Function& function,
                                        const std::vector<Tensor>& examples,
                                        bool (*accepts)(Opcode)) {
  // Inside `compile`, the weights may be waiting for an update.
  if (detail::modes.queue != nullptr) detail::modes.queue->flush();
  const detail::Override<OpcodeFilter> limiting(frozen_accepts, accepts);
  StoragesMade made;
  std::unique_ptr<FrozenPlan> plan = record_call(function, examples, made);
  const std::multiset<std::string> kept = kept_values(made);

  made.clear();
  const std::unique_ptr<FrozenPlan> again = record_call(function, examples, made);
  if (!std::ranges::includes(kept, kept_values(made)) || !plan->is_same_as(*again)) {
    fail<ValueError>(
        "freeze cannot take a function that keeps state: its second call did not repeat its first. "
        "Make that state an input and an output.");
  }
  return plan;
}

// The plan will run on the CPU, wherever the function's tensors are.
Frozen detail::freeze_list(const Function& function, const std::vector<Tensor>& examples) {
  return Frozen(record_plan(function, examples, [](Opcode x) { return cpu_backend().accepts(x); }));
}

Frozen::Frozen(std::unique_ptr<FrozenPlan> plan) : plan_(std::move(plan)) {}
Frozen::Frozen(const Frozen& other) : plan_(other.plan_->copy()) {}
Frozen::Frozen(Frozen&& other) noexcept = default;
Frozen::~Frozen() = default;

Frozen& Frozen::operator=(Frozen other) {
  // A plan has its buffers' addresses built in. To keep this object's buffers, the other plan is
  // prepared again on them.
  plan_ = plan_ && other.plan_ ? other.plan_->copy(plan_.get()) : std::move(other.plan_);
  return *this;
}

bool Frozen::run() noexcept { return plan_->run(); }

size_t Frozen::input_count() const { return plan_->inputs.size(); }
size_t Frozen::output_count() const { return plan_->outputs.size(); }

const Dims& Frozen::input_shape(size_t i) const {
  return buffer_at(plan_->inputs, i, "input").shape();
}
const Dims& Frozen::output_shape(size_t i) const {
  return buffer_at(plan_->outputs, i, "output").shape();
}

void* Frozen::input_data(size_t i, DType dtype) const {
  return data_of(plan_->inputs, i, dtype, "input");
}
const void* Frozen::output_data(size_t i, DType dtype) const {
  return data_of(plan_->outputs, i, dtype, "output");
}

void Frozen::set_input(size_t i, const Tensor& values) {
  const View& buffer = buffer_at(plan_->inputs, i, "input");
  if (values.shape() != buffer.shape()) {
    fail<ShapeError>("set_input: input {} is {}, not {}.", i, buffer.shape(), values.shape());
  }
  values.read(buffer.data(), buffer.dtype);
}

Tensor Frozen::get_output(size_t i) const {
  const View& buffer = buffer_at(plan_->outputs, i, "output");
  return from_host(buffer.data(), buffer.layout.numel(), buffer.dtype, buffer.shape(),
                   {.device = Device::cpu()});
}

}  // namespace wick
