#include <nlohmann/json.hpp>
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
