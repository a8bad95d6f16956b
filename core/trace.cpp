// Recording a trace. tensor/trace_output.cpp writes it out.
#include <algorithm>
#include <chrono>
#include <wick/modes.hpp>

#include "tracer.hpp"

namespace wick {

namespace {

using detail::modes;

// A thread never reuses an event number. So an event that ends after its trace was destroyed or
// cleared matches nothing, instead of matching an unrelated event.
thread_local int64_t next_event = 0;

}  // namespace

double Tracer::now_us() {
  const auto time = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::micro>(time).count();
}

Trace::Trace(TraceOptions options)
    : options_(options), origin_us_(Tracer::now_us()), outer_(modes.trace) {
  modes.trace = this;
}

Trace::~Trace() {
  Trace** link = &modes.trace;
  while (*link != nullptr && *link != this) link = &(*link)->outer_;
  if (*link == this) *link = outer_;
}

void Trace::clear() {
  events_.clear();
  numbers_.clear();
  open_.clear();
}

int64_t Tracer::begin(TraceEvent::Type type, std::string name) {
  if (modes.trace == nullptr) return -1;
  Trace& trace = *modes.trace;
  TraceEvent& event = trace.events_.emplace_back();
  event.type = type;
  event.name = std::move(name);
  if (modes.module != nullptr) event.module = modes.module->path();
  event.depth = static_cast<int>(trace.open_.size());
  event.start_us = now_us() - trace.origin_us_;
  trace.open_.push_back(trace.numbers_.size());
  trace.numbers_.push_back(next_event);
  return next_event++;
}

TraceEvent* Tracer::find(int64_t event) {
  Trace* trace = modes.trace;
  if (trace == nullptr || trace->open_.empty() || trace->numbers_[trace->open_.back()] != event) {
    return nullptr;
  }
  return &trace->events_[trace->open_.back()];
}

void Tracer::end(int64_t event) {
  if (TraceEvent* open = find(event)) {
    open->duration_us = now_us() - modes.trace->origin_us_ - open->start_us;
    modes.trace->open_.pop_back();
  }
}

int64_t Tracer::current_op() {
  const Trace& trace = *modes.trace;
  for (const size_t open : trace.open_) {
    if (trace.events_[open].type == TraceEvent::Type::op) return trace.numbers_[open];
  }
  return -1;
}

void Tracer::charge(int64_t op, double us) {
  Trace& trace = *modes.trace;
  const auto found = std::ranges::lower_bound(trace.numbers_, op);
  if (found == trace.numbers_.end() || *found != op || trace.open_.empty()) return;
  trace.events_[found - trace.numbers_.begin()].kernel_us += us;
  trace.events_[trace.open_.back()].kernel_us -= us;
}

bool Tracer::wants_instructions() {
  return modes.trace != nullptr && modes.trace->options().instructions;
}

TraceSpan Tracer::span(const Instruction& instruction) {
  if (!wants_instructions()) return TraceSpan();
  std::vector<const Storage*> names;
  return TraceSpan(begin(TraceEvent::Type::instruction, to_string(instruction, names)));
}

TraceSpan Tracer::section(const char* name) {
  return TraceSpan(modes.trace != nullptr ? begin(TraceEvent::Type::section, name) : -1);
}

}  // namespace wick
