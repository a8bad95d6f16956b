// What runs when an op starts and ends, for tracing, the anomaly mode and custom functions.
#include <algorithm>
#include <wick/op.hpp>
#include <wick/ops.hpp>

#include "backend.hpp"
#include "check.hpp"
#include "off_tape.hpp"
#include "tracer.hpp"

namespace wick {

using detail::modes;

namespace {

TracedTensor traced(const Tensor& x) { return {x.id(), x.shape(), x.dtype(), x.device()}; }

bool holds_nan(const Tensor& x) {
  if (kind_of(x.dtype()) < Kind::floating) return false;
  const AnomalyGuard unwatched(false);
  const detail::Override<Trace*> untraced(modes.trace, nullptr);
  return x.isnan().any().item<bool>();
}

}  // namespace

Op::Op(const char* name, const std::vector<Tensor>& inputs)
    : name_(name), outermost_(modes.op == nullptr) {
  if (outermost_) std::ranges::for_each(inputs, detail::require_this_library);
  if (is_watched()) watch(inputs);
  if (outermost_) modes.begin_op(name);
}

void Op::watch(std::vector<Tensor> inputs) {
  std::erase_if(inputs, [](const Tensor& x) { return !x.defined(); });
  if (outermost_ || Tracer::wants_instructions()) {
    event_ = Tracer::begin(TraceEvent::Type::op, outermost_ ? op_title(name_) : name_);
  }
  if (TraceEvent* event = Tracer::find(event_)) {
    for (const Tensor& x : inputs) event->inputs.push_back(traced(x));
  }
  if (modes.anomaly || modes.off_tape != nullptr) inputs_ = std::move(inputs);
}

void Op::inspect(const Tensor& y) const {
  if (TraceEvent* event = Tracer::find(event_)) {
    event->outputs.push_back(traced(y));
    if (modes.trace->options().synchronize) synchronize(y.device());
  }

  if (modes.off_tape != nullptr) modes.off_tape->note_op(name_, inputs_, y);

  // The anomaly mode checks only the op that the user called, since a composite op may produce a
  // NaN internally and then mask it. Views are skipped, since they compute nothing.
  if (!modes.anomaly || !outermost_) return;
  const auto shares_with_y = [&](const Tensor& x) { return x.shares_storage(y); };
  const bool is_in_place = std::string_view(name_).ends_with('_');
  if (!is_in_place && std::any_of(inputs_.begin(), inputs_.end(), shares_with_y)) return;
  if (!holds_nan(y)) return;
  const bool inherited = std::any_of(inputs_.begin(), inputs_.end(), [&](const Tensor& x) {
    return !x.shares_storage(y) && holds_nan(x);
  });
  fail<ValueError>("{}", inherited ? "an input already held a NaN." : "produced a NaN.");
}

void Op::leave_trace() const { Tracer::end(event_); }

}  // namespace wick
