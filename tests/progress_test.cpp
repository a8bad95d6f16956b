// The progress bar and the loss curve: they show what happened, and cost a step next to nothing.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <thread>

#include "scratch.hpp"
#include "testing.hpp"

TEST_CASE("in a log, progress is one plain line with the last value shown") {
  std::ostringstream log;
  auto steps = data::progress(std::vector{1, 2, 3}, {.label = "epoch 1", .out = &log});
  for (const int step : steps) {
    CHECK(log.str().empty());
    steps.show("loss", tensor(step / 4.0));
  }
  CHECK(log.str().starts_with("epoch 1 3/3  loss 0.75  "));
  CHECK(log.str().find_first_of("\r\n\x1b") == log.str().size() - 1);
  CHECK_THROWS_WITH(steps.show("loss", ones({2})), Mentions("one number"));
}

TEST_CASE("on a terminal, the bar is drawn twice a second at most") {
  std::ostringstream terminal;
  const std::vector<int> steps(1000);
  const auto start = std::chrono::steady_clock::now();
  for (const int& step : data::progress(steps, {.out = &terminal, .live = true})) {
    if (&step == &steps[499]) std::this_thread::sleep_for(std::chrono::milliseconds(510));
    if (&step == &steps[900]) break;
  }
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;

  const std::string shown = terminal.str();
  CHECK(shown.find("[##########----------] 500/1000") != std::string::npos);
  CHECK(shown.find(" left") != std::string::npos);
  CHECK(std::ranges::count(shown, '\r') <= 2 * seconds.count());
  CHECK(shown.back() == '\n');  // although the loop was left early
}

TEST_CASE("a quiet bar prints nothing") {
  std::ostringstream log;
  int sum = 0;
  for (const int step : data::progress(std::vector{1, 2}, {.quiet = true, .out = &log}))
    sum += step;
  CHECK(sum == 3);
  CHECK(log.str().empty());
}

TEST_CASE("a curve joins steps into even stretches, which keep their extremes") {
  const auto [steps, stride] =
      GENERATE(table<int, int>({{0, 1}, {512, 1}, {513, 2}, {1030, 4}, {2048, 4}}));
  data::Curve curve("loss");
  const Tensor value = zeros({1});
  for (int step = 0; step < steps; ++step) {
    curve.add(value.fill_(step));
    if (step != 700) continue;
    data::Curve resumed("loss");  // in the middle of a stretch
    resumed.load_state_dict(curve.state_dict());
    curve = resumed;
  }
  CHECK(curve.stride() == stride);
  std::vector<double> lows;
  std::vector<double> highs;
  for (const auto& [low, high, non_finite] : curve.stretches()) {
    lows.push_back(low);
    highs.push_back(high);
  }
  const Tensor starts = arange(0, steps, stride);
  CHECK(lows == starts.to_vector<double>());
  CHECK(highs == minimum(starts + stride - 1, steps - 1).to_vector<double>());
}

TEST_CASE("a curve keeps a spike when a stretch is longer than all its memory") {
  data::Curve curve("loss");
  StateDict state = curve.state_dict();
  state.set("steps", tensor(1024 * 512 - 1));
  curve.load_state_dict(state);
  for (const double value : {1.0, 9.0, 2.0}) curve.add(tensor(value));
  CHECK(curve.stride() == 2048);
  CHECK(curve.stretches().at(255).high == 1);
  CHECK(curve.stretches().at(256).high == 9);
  CHECK(curve.stretches().at(256).low == 2);
}

TEST_CASE("one spike and one NaN or infinity show in a long curve, even side by side") {
  const auto [spike, bad, bad_step] = GENERATE(table<double, double, int>(
      {{100, kNan, 3777}, {-100, kInf, 4999}, {100, -kInf, 1}, {100, kNan, 1235}}));
  data::Curve curve("loss");
  const Tensor one = ones({});
  for (int step = 0; step < 5000; ++step) {
    curve.add(step == 1234 ? one * spike : step == bad_step ? one * bad : one);
  }

  const Tensor expected = ones({313}, kFloat64);  // stretches of 16 steps
  expected.set({1234 / 16}, spike);
  expected.set({bad_step / 16}, bad);
  CHECK_THAT(from_vector(curve.values()), Equals(expected));

  std::ostringstream chart;
  chart << curve;
  CHECK_THAT(chart.str(), Mentions("100 |", "! is NaN or infinity"));
  const Scratch scratch;
  curve.save_svg(scratch.path("svg"));
  CHECK_THAT(scratch.read("svg"), Mentions("100</text>", "40.0V320.0", "v280", "NaN or infinity"));
}

TEST_CASE("a curve draws NaN as a gap, and its name as text") {
  data::Curve curve("</text>&\x01");
  for (const float value : {7.0F, NAN, 3.0F, 0.0F}) curve.add(tensor(value));

  std::ostringstream chart;
  chart << curve;
  CHECK(chart.str().find("7 |*\n") != std::string::npos);
  CHECK(chart.str().find("3 |  *\n") != std::string::npos);
  CHECK(std::ranges::count(chart.str(), '*') == 3);

  const Scratch scratch;
  curve.save_svg(scratch.path("svg"));
  CHECK(scratch.read("svg").find(">&#60;/text&#62;&#38; </text>") != std::string::npos);
  CHECK(scratch.read("svg").find("d='M80.0 40.0M340.0 200.0L470.0 320.0'") != std::string::npos);
}
