// Where an op is: its name and its module, for errors, the trace and the anomaly mode.
#include <cxxabi.h>

#include <algorithm>
#include <wick/op.hpp>
#include <wick/ops.hpp>

#include "backend.hpp"
#include "check.hpp"
#include "off_tape.hpp"
#include "tracer.hpp"

namespace wick {

using detail::modes;

constinit thread_local detail::Modes detail::modes;

namespace {

std::string full_name(const char* op) {
  return modes.backward ? std::string(op) + " backward" : op;
}

}  // namespace

std::string with_context(std::string_view message) {
  std::string text(message);
  if (modes.op != nullptr) text = fmt::format("{}: {}", full_name(modes.op), text);
  if (modes.module != nullptr) text += fmt::format(" (in module {})", modes.module->describe());
  return text;
}

namespace detail {

std::string class_name(const std::type_info& type) {
  char* demangled = abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr);
  const std::string name = demangled != nullptr ? demangled : type.name();
  std::free(demangled);
  const size_t scope = name.rfind("::", name.find('<'));
  return scope == std::string::npos ? name : name.substr(scope + 2);
}

ModuleScope::ModuleScope(const char* name, const std::type_info& type)
    : name_(name), type_(type), parent_(modes.module) {
  modes.module = this;
  if (modes.trace != nullptr) event_ = Tracer::begin(TraceEvent::Type::module, describe());
}

ModuleScope::~ModuleScope() {
  if (event_ >= 0) Tracer::end(event_);
  modes.module = parent_;
}

std::string ModuleScope::path() const {
  const std::string above = parent_ != nullptr ? parent_->path() : "";
  return above.empty() || *name_ == '\0' ? above + name_ : above + '.' + name_;
}

std::string ModuleScope::describe() const {
  const std::string where = path();
  return where.empty() ? class_name(type_) : fmt::format("{} ({})", where, class_name(type_));
}

}  // namespace detail

namespace {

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
  if (outermost_) modes.op = name;
}

void Op::watch(std::vector<Tensor> inputs) {
  std::erase_if(inputs, [](const Tensor& x) { return !x.defined(); });
  if (outermost_ || Tracer::wants_instructions()) {
    event_ = Tracer::begin(TraceEvent::Type::op, outermost_ ? full_name(name_) : name_);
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

  // Only whole ops count, since one may make a NaN inside and mask it. A view makes nothing.
  if (!modes.anomaly || !outermost_) return;
  const auto others_memory = [&](const Tensor& x) { return x.shares_storage(y); };
  const bool is_in_place = std::string_view(name_).ends_with('_');
  if (!is_in_place && std::any_of(inputs_.begin(), inputs_.end(), others_memory)) return;
  if (!holds_nan(y)) return;
  const bool inherited = std::any_of(inputs_.begin(), inputs_.end(), [&](const Tensor& x) {
    return !x.shares_storage(y) && holds_nan(x);
  });
  fail<ValueError>("{}", inherited ? "an input already held a NaN." : "produced a NaN.");
}

void Op::leave_trace() const { Tracer::end(event_); }

}  // namespace wick
