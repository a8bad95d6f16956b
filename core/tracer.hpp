// Tracer: the library's side of a Trace. Events open and close like brackets.
#pragma once

#include <wick/trace.hpp>

#include "instruction.hpp"

namespace wick {

class TraceSpan;

// Each of these does nothing, or gives -1, while this thread has no Trace.
struct Tracer {
  static int64_t begin(TraceEvent::Type type, std::string name);
  static TraceEvent* find(int64_t event);  // null once it has been cleared
  static void end(int64_t event);

  static bool wants_instructions();
  static TraceSpan span(const Instruction& instruction);
  static TraceSpan section(const char* name);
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

}  // namespace wick
