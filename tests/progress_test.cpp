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

TEST_CASE("a curve thins itself evenly to stay in fixed memory") {
  const auto [steps, stride] = GENERATE(table<int, int>({{0, 1}, {512, 1}, {513, 2}, {1030, 4}}));
  data::Curve curve("loss");
  const Tensor value = zeros({1});
  for (int step = 0; step < steps; ++step) curve.add(value.fill_(step));
  CHECK(curve.stride() == stride);
  CHECK(curve.values() == arange(0, steps, stride).to_vector<double>());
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
