// Tracer: the internal interface for recording a Trace. Events nest like brackets.
#pragma once

#include <wick/modes.hpp>
#include <wick/trace.hpp>

#include "instruction.hpp"

namespace wick {

class TraceSpan;

// Each of these does nothing, or gives -1, while this thread has no Trace.
struct Tracer {
  static int64_t begin(TraceEvent::Type type, std::string name);
  static TraceEvent* find(int64_t event);  // null unless it is the innermost open event
  static void end(int64_t event);

  static bool wants_instructions();
  static TraceSpan span(const Instruction& instruction);
  static TraceSpan section(const char* name);

  // These two need a Trace. `charge` moves some time from the innermost open event to an op that
  // has already ended.
  static int64_t current_op();
  static void charge(int64_t op, double us);

  static double now_us();
};

// An event that ends with the scope.
class [[nodiscard]] TraceSpan {
 public:
  explicit TraceSpan(int64_t event = -1) : event_(event) {}
  ~TraceSpan() {
    if (event_ >= 0) Tracer::end(event_);
  }
  TraceSpan(const TraceSpan&) = delete;
  TraceSpan& operator=(const TraceSpan&) = delete;

 private:
  int64_t event_;
};

// Adds the duration of a scope to the time of a plan's instruction, if this thread has a Trace.
// Worker threads have no Trace, so only the calling thread's share of parallel work is timed.
class [[nodiscard]] KernelTimer {
 public:
  explicit KernelTimer(double* total_us)
      : total_us_(total_us != nullptr && detail::modes.trace != nullptr ? total_us : nullptr) {
    if (total_us_ != nullptr) *total_us_ -= Tracer::now_us();
  }
  ~KernelTimer() {
    if (total_us_ != nullptr) *total_us_ += Tracer::now_us();
  }
  KernelTimer(const KernelTimer&) = delete;
  KernelTimer& operator=(const KernelTimer&) = delete;

 private:
  double* total_us_;
};

}  // namespace wick
