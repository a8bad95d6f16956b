#include <nlohmann/json.hpp>
#include <regex>
#include <sstream>

#include "testing.hpp"

namespace {

std::string text_of(const Trace& trace) {
  std::ostringstream out;
  out << trace;
  return out.str();
}

struct Named : nn::Module {
  explicit Named(const std::string& name) : part(add(name, nn::ReLU())) {}
  Tensor forward(const Tensor& x) override { return part(x); }
  nn::ReLU& part;
};

}  // namespace

TEST_CASE("a trace lists ops with their tensors, and repeats after a reset") {
  const auto run = [] {
    reset_tensor_ids();
    const Trace trace;
    (ones({2}) * 3).sum();
    return text_of(trace);
  };
  const std::string device = to_string(current_device());
  CHECK(run() == "ones() -> %0 float32[2] " + device + "\nmul(%0) -> %1 float32[2] " + device +
                     "\nsum(%1) -> %2 float32[] " + device + "\n");
  CHECK(run() == run());
}

TEST_CASE("ops nest under their modules, backward too") {
  nn::Sequential net{nn::Linear(2, 3), nn::Sequential{nn::Tanh()}};
  const Tensor x = ones({4, 2});
  Trace trace;
  const Tensor y = net(x);
  CHECK_THAT(text_of(trace),
             Mentions("Sequential\n  0 (Linear)\n    linear(", "\n    1.0 (Tanh)\n      tanh("));
  const TraceEvent last = trace.events().back();
  CHECK(last.module == "1.0");
  CHECK(last.outputs.at(0).id == y.id());
  CHECK(last.outputs.at(0).shape == Dims{4, 3});

  trace.clear();
  y.sum().backward();
  CHECK_THAT(text_of(trace),
             Mentions("\nbackward\n", "\n  1.0 (Tanh)\n    tanh backward(", "\n  0 (Linear)\n"));
}

TEST_CASE("a trace can show the instructions under an op") {
  const Tensor x = ones({2, 3});
  const Trace trace({.instructions = true, .synchronize = true});
  x.sigmoid().transpose();
  CHECK_THAT(
      text_of(trace),
      Mentions(
          "\n  elementwise s1 float32[2, 3] <- s0 float32[2, 3] {div(1, add(1, exp(neg(a))))}\n",
          "\n  permute("));
}

TEST_CASE("a trace survives errors, clearing in mid-op and nesting") {
  Trace outer;
  CHECK_THROWS(ones({2}) + ones({3}));
  nn::Function clears([&](const Tensor& x) {
    outer.clear();
    const Trace inner;
    return x * 2;
  });
  clears(ones({1})).neg();
  REQUIRE(outer.events().size() == 1);
  CHECK(outer.events()[0].depth == 0);
}

TEST_CASE("names stay text in a picture and in a timeline") {
  const std::string name = "a\"b\\c\n<d>&\xff";
  Named net(name);
  const Tensor x = ones({1});
  const Trace trace;
  net(x).neg();
  CHECK_THAT(trace.to_graphviz(), Mentions(R"(label="a\"b\\c\n<d>&amp;)", "op2 -> op3"));

  const auto events = nlohmann::json::parse(trace.to_chrome_json()).at("traceEvents");
  REQUIRE(events.size() == 4);
  CHECK(events[2]["args"]["module"].get<std::string>().starts_with("a\"b\\c\n<d>&"));
  CHECK(events[0]["dur"].get<double>() >= events[2]["dur"].get<double>());
  CHECK(events[3]["ts"].get<double>() >= events[0]["dur"].get<double>());
}

namespace {

// The microseconds in each row of one table of a summary.
std::map<std::string, double> rows_of(const std::string& summary, const std::string& heading) {
  const std::regex row(R"((.*?) +\d* +([\d.]+) (us|ms|s) +[\d.]+%)");
  std::istringstream lines(summary.substr(heading == "op" ? 0 : summary.find("\n\nmodule") + 2));
  std::map<std::string, double> rows;
  for (std::string line; std::getline(lines, line) && !line.empty();) {
    if (std::smatch found; std::regex_match(line, found, row)) {
      rows[found[1]] = std::stod(found[2]) * (found[3] == "us" ? 1 : found[3] == "ms" ? 1e3 : 1e6);
    }
  }
  return rows;
}

}  // namespace

// This checks where the trace's own times are put, and not how long anything takes.
TEST_CASE("a summary's rows add up to the step, and a plan's kernels are charged to their ops") {
  if (!current_device().is_cpu()) return;  // elsewhere the host sees only the launches
  const auto [rows, width] =
      GENERATE(std::pair(64, 256), std::pair(4096, 16));  // the second is tiled
  const bool is_compiled = GENERATE(false, true);
  nn::Sequential net{nn::Linear(width, width), nn::ReLU(), nn::Linear(width, 2)};
  optim::Adam adam(net.parameters());
  const Tensor x = randn({rows, width});
  std::function<void()> step = [&] {
    adam.zero_grad();
    net(x).square().mean().backward();
    adam.step();
  };
  if (is_compiled) step = compile(step);
  const Trace trace({.instructions = GENERATE(false, true), .times = true});
  for (int i = 0; i < 3; ++i) step();

  double end_us = 0;
  double moved_us = 0;
  for (const TraceEvent& event : trace.events()) {
    end_us = std::max(end_us, event.start_us + event.duration_us);
    moved_us += event.kernel_us;
    if (event.name == "plan") CHECK(event.kernel_us < 0);
    if (event.name == "relu" || event.name == "linear" || event.name == "step") {
      CHECK((event.kernel_us > 0) == is_compiled);  // even relu, which has no kernel of its own
    }
  }
  CHECK(std::abs(moved_us) < 1e-3);
  const std::string summary = trace.summary();
  CAPTURE(summary);
  for (const char* heading : {"op", "module"}) {
    double total_us = 0;
    for (const auto& [name, us] : rows_of(summary, heading)) total_us += us;
    CHECK(std::abs(total_us / (end_us - trace.events()[0].start_us) - 1) < 0.02);
  }
  CHECK(std::regex_search(summary, std::regex(R"(\nlinear +6 )")));
  CHECK(std::regex_search(summary, std::regex(R"(\n1 \(ReLU\) +3 )")));
  CHECK(rows_of(summary, "op").contains("(compile)") == is_compiled);
  CHECK(std::regex_search(text_of(trace), std::regex(R"(^Sequential  \[[\d.]+ \w+\]\n)")));
}
