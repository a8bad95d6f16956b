// Trace: a record of what ran, nested as it was called.
//
//   Trace trace;
//   net(x).sum().backward();
//   std::cout << trace;
//
//   Sequential
//     0 (Linear)
//       linear(%4, %0, %2) -> %5 float32[8, 3] cpu
//   ...
//
// `%5` is the tensor whose id() is 5. A trace records the thread that made it, keeps no tensor
// alive, and changes no result. When traces nest, the innermost one records.
#pragma once

#include <string>
#include <vector>
#include <wick/device.hpp>
#include <wick/dims.hpp>
#include <wick/dtype.hpp>

namespace wick {

// How much a Trace records, and how it measures time.
struct TraceOptions {
  bool instructions = false;  // also record the ops that an op is made of, and their instructions
  // Wait for the device after each op, so that times include its work. This prevents fusion.
  bool synchronize = false;
  bool times = false;  // print each line's time; without that, two runs print the same
};

// What a trace remembers of a tensor: everything but its elements.
struct TracedTensor {
  uint64_t id = 0;
  Dims shape;
  DType dtype = DType::float32;
  Device device;
};

// One line of a printed trace.
struct TraceEvent {
  // A section is a heading, such as "backward" or the plan that `compile` made.
  enum class Type : std::uint8_t { section, module, op, instruction };

  Type type = Type::op;
  std::string name;
  std::string module;  // the path of the module it ran in, such as "encoder.0"
  int depth = 0;       // how many events it is nested in
  std::vector<TracedTensor> inputs;
  std::vector<TracedTensor> outputs;
  double start_us = 0;  // since the trace began
  double duration_us = 0;

  // Under `compile` an op only queues its work, and the kernels run later, in a "plan" section.
  // For an op, this is its share of those kernels' time. For the section, it is minus the sum of
  // the ops' shares, so that no time is counted twice.
  double kernel_us = 0;
};

// Records this thread's ops for as long as it lives.
class Trace {
 public:
  explicit Trace(TraceOptions options = {});
  ~Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  const TraceOptions& options() const { return options_; }           // as given to the constructor
  const std::vector<TraceEvent>& events() const { return events_; }  // in the order they began
  void clear();  // forgets the events so far, and goes on recording

  // Two tables of calls, time and share, by op and by module, with the largest first. The rows of
  // each add up to the time from the start of the first event to the end of the last.
  std::string summary() const;

  std::string to_graphviz() const;     // ops as boxes in their modules, tensors as arrows
  std::string to_chrome_json() const;  // for chrome://tracing and ui.perfetto.dev

 private:
  friend struct Tracer;

  TraceOptions options_;
  std::vector<TraceEvent> events_;
  std::vector<int64_t> numbers_;  // each event's number from Tracer, in increasing order
  std::vector<size_t> open_;      // indices of the unfinished events, outermost first
  double origin_us_;
  Trace* outer_;
};

// A line for each event, indented by its depth.
std::ostream& operator<<(std::ostream& out, const Trace& trace);

}  // namespace wick
