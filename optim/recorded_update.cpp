// Recording what an optimizer's step emits, and repeating it. recorded_update.hpp has the idea.
#include "recorded_update.hpp"

#include "own_types.hpp"
#include "write.hpp"

namespace wick::detail {

namespace {

thread_local RecordedUpdate* listener = nullptr;

}  // namespace

void emit_update(const Program& program, std::span<const Tensor> tensors,
                 std::span<const Scalar> scalars) {
  const int64_t instructions = tensors.empty() ? 1 : update_each(program, tensors, scalars);
  for (int64_t i = 0; i < instructions && listener != nullptr; ++i) {
    if (!tensors.empty()) listener->sources_.push_back({&tensors[0].impl()});
    listener->scalars_.insert(listener->scalars_.end(), scalars.begin(), scalars.end());
  }
}

bool RecordedUpdate::supports(const optim::Optimizer& optimizer) {
  using namespace optim;
  return is_one_of<SGD, Adam, AdamW, RMSprop, Adagrad, Adadelta>(typeid(optimizer));
}

RecordedUpdate::RecordedUpdate(optim::Optimizer& optimizer) : optimizer_(&optimizer) {
  const Override<RecordedUpdate*> listening(listener, this);
  optimizer.step();
  auto source = sources_.begin();  // they are in the order of the entries
  for (size_t group = 0; group < optimizer.groups_.size(); ++group) {
    for (OptimizerEntry& entry : optimizer.groups_[group].entries) {
      if (entry.takes_part()) stepped_.push_back(&entry);
      for (; source != sources_.end() && source->parameter == &entry.parameter.impl(); ++source) {
        *source = {source->parameter, group, &entry};
      }
    }
  }
}

void RecordedUpdate::repeat() {
  const Override<RecordedUpdate*> listening(listener, this);
  scalars_.clear();
  for (OptimizerEntry* entry : stepped_) ++entry->steps;
  for (const Source& source : sources_) optimizer_->update(source.group, source.entry->steps, {});
}

}  // namespace wick::detail
