// A trace as indented text, as a Graphviz picture and as a Chrome timeline.
#include <map>
#include <nlohmann/json.hpp>
#include <ostream>
#include <wick/trace.hpp>

#include "check.hpp"
#include "graphviz.hpp"
#include "trace_summary.hpp"

namespace wick {

namespace {

using Type = TraceEvent::Type;

std::string describe(const TracedTensor& tensor) {
  return fmt::format("%{} {}{} {}", tensor.id, tensor.dtype, tensor.shape, tensor.device);
}

std::string describe(const TraceEvent& event) {
  if (event.type != Type::op) return event.name;
  std::string inputs;
  for (const TracedTensor& x : event.inputs) {
    inputs += fmt::format("{}%{}", inputs.empty() ? "" : ", ", x.id);
  }
  std::string text = fmt::format("{}({})", event.name, inputs);
  for (size_t i = 0; i < event.outputs.size(); ++i) {
    text += (i == 0 ? " -> " : ", ") + describe(event.outputs[i]);
  }
  return text;
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Trace& trace) {
  const std::vector<double> times = total_times_us(trace.events());
  for (size_t i = 0; i < times.size(); ++i) {
    const TraceEvent& event = trace.events()[i];
    out << std::string(2 * static_cast<size_t>(event.depth), ' ') << describe(event);
    const bool has_time = trace.options().times && event.type != Type::instruction;
    out << (has_time ? "  [" + describe_time(times[i]) + "]\n" : "\n");
  }
  return out;
}

std::string Trace::to_graphviz() const {
  std::string boxes;
  std::string arrows;  // written last, or Graphviz would pull an arrow's ends into its cluster
  std::map<uint64_t, std::string> makers;  // by tensor id, the box that last made or wrote it
  int clusters = 0;
  for (size_t i = 0; i < events_.size(); ++i) {
    const TraceEvent& event = events_[i];
    for (; clusters > event.depth; --clusters) boxes += "}\n";
    if (event.depth > clusters || event.type == Type::instruction) continue;  // inside an op
    if (event.type != Type::op) {
      boxes += fmt::format("subgraph cluster_{} {{\nlabel={};\n", i, graphviz_quote(event.name));
      ++clusters;
      continue;
    }
    const std::string box = fmt::format("op{}", i);
    boxes += fmt::format("{} [label={}];\n", box, graphviz_quote(event.name));
    for (const TracedTensor& x : event.inputs) {
      const auto [maker, is_new] = makers.try_emplace(x.id, fmt::format("tensor{}", x.id));
      if (is_new) boxes += fmt::format("tensor{0} [shape=ellipse, label=\" %{0} \"];\n", x.id);
      arrows += fmt::format("{} -> {} [label=\" {}\"];\n", maker->second, box, x.shape);
    }
    for (const TracedTensor& y : event.outputs) makers[y.id] = box;
  }
  for (; clusters > 0; --clusters) boxes += "}\n";
  return "digraph trace {\nnode [shape=box];\n" + boxes + arrows + "}\n";
}

std::string Trace::to_chrome_json() const {
  constexpr const char* kCategories[] = {"section", "module", "op", "instruction"};
  auto list = nlohmann::json::array();
  for (const TraceEvent& event : events_) {
    list.push_back({{"name", event.name},
                    {"cat", kCategories[static_cast<int>(event.type)]},
                    {"ph", "X"},  // a complete event: it has a start and a duration
                    {"ts", event.start_us},
                    {"dur", event.duration_us},
                    {"pid", 0},
                    {"tid", 0},
                    {"args", {{"module", event.module}, {"call", describe(event)}}}});
  }
  const nlohmann::json document = {{"traceEvents", list}};
  return document.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace wick
