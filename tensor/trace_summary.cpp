// A trace as a profile: where the time went, by op and by module.
//
// Events nest, so adding up their durations would count an op once for itself and again for each
// module around it. Instead each event adds its time to its own row, and subtracts it from its
// parent's row. What is left in a row is its *self time*, and the rows add up to the whole.
#include "trace_summary.hpp"

#include <algorithm>
#include <map>

#include "check.hpp"

namespace wick {

namespace {

class TimeTable {
 public:
  struct Row {
    int64_t calls = 0;
    double us = 0;
  };

  Row* row(const std::string& name) { return &rows_[name]; }

  std::string to_string(std::string_view heading, double total_us) const {
    std::vector<std::pair<std::string, Row>> sorted(rows_.begin(), rows_.end());
    std::ranges::stable_sort(sorted, std::greater(), [](const auto& x) { return x.second.us; });
    size_t width = heading.size();
    for (const auto& [name, row] : sorted) width = std::max(width, name.size());

    constexpr const char* kLine = "{:<{}}  {:>7}  {:>9}  {:>6}\n";
    std::string text = fmt::format(kLine, heading, width, "calls", "time", "share");
    for (const auto& [name, row] : sorted) {
      const double us = std::max(row.us, 0.0);  // an event that is still open has no time yet
      text += fmt::format(kLine, name, width, row.calls > 0 ? std::to_string(row.calls) : "",
                          describe_time(us),
                          fmt::format("{:.1f}%", total_us > 0 ? 100 * us / total_us : 0));
    }
    return text;
  }

 private:
  std::map<std::string, Row> rows_;
};

}  // namespace

std::string describe_time(double us) {
  if (us < 1e3) return fmt::format("{:.1f} us", us);
  return us < 1e6 ? fmt::format("{:.2f} ms", us / 1e3) : fmt::format("{:.3f} s", us / 1e6);
}

std::vector<double> total_times_us(const std::vector<TraceEvent>& events) {
  std::vector<double> times;
  std::vector<size_t> enclosing;
  for (const TraceEvent& event : events) {
    enclosing.resize(event.depth);
    enclosing.push_back(times.size());
    times.push_back(event.duration_us);
    for (const size_t i : enclosing) times[i] += event.kernel_us;
  }
  return times;
}

std::string Trace::summary() const {
  using Type = TraceEvent::Type;
  TimeTable by_op;
  TimeTable by_module;
  struct Scope {
    TimeTable::Row* op;
    TimeTable::Row* module;
    bool is_backward = false;
  };
  const Scope top{by_op.row("(outside ops)"), by_module.row("(outside modules)")};

  double total_us = 0;
  std::vector<Scope> enclosing = {top};
  const std::vector<double> times = total_times_us(events_);
  for (size_t i = 0; i < events_.size(); ++i) {
    const TraceEvent& event = events_[i];
    enclosing.resize(event.depth + 1);
    const Scope parent = enclosing.back();
    Scope& own = enclosing.emplace_back(parent);
    if (event.type == Type::op && parent.op == top.op) {  // not an op inside another op
      ++(own.op = by_op.row(event.name))->calls;
    } else if (event.type == Type::module) {  // the backward pass enters a module for each node
      (own.module = by_module.row(event.name))->calls += own.is_backward ? 0 : 1;
    } else if (event.type == Type::section && event.name == "plan") {
      own = {by_op.row("(compile)"), top.module};
      ++own.op->calls;
    } else if (event.type == Type::section && event.name.starts_with("as ")) {
      own.op = by_op.row("(tracing)");  // the plan's listing, as queued or as launched
    }
    own.is_backward |= event.type == Type::section && event.name == "backward";
    for (const auto row : {&Scope::op, &Scope::module}) {
      (own.*row)->us += times[i];
      (parent.*row)->us -= times[i];
    }
    total_us = std::max(total_us, event.start_us + event.duration_us - events_[0].start_us);
  }
  top.op->us += total_us;
  top.module->us += total_us;
  return by_op.to_string("op", total_us) + '\n' + by_module.to_string("module", total_us);
}

}  // namespace wick
