// The loss curve: it shows what happened, in fixed memory.
#include <algorithm>
#include <cmath>

#include "limits.hpp"
#include "scratch.hpp"
#include "stored/run.hpp"
#include "testing.hpp"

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
  CHECK(scratch.read("svg").find("d='M210.0 40.0M470.0 200.0L600.0 320.0'") != std::string::npos);
}

namespace {

data::Curve curve_of(const std::string& name, const std::vector<double>& values) {
  data::Curve curve(name);
  for (const double value : values) curve.add(value);
  return curve;
}

// The labels of the vertical axis, each with a space after it.
std::string ticks_of(const std::vector<double>& values, bool log_scale) {
  const Scratch scratch;
  curve_of("loss", values).save_svg(scratch.path("svg"), {.log_scale = log_scale});
  const std::string svg = scratch.read("svg");
  std::string ticks;
  for (size_t at = svg.find("'end'>"); at != svg.npos; at = svg.find("'end'>", at + 1)) {
    ticks += svg.substr(at + 6, svg.find('<', at) - at - 6) + " ";
  }
  return ticks;
}

}  // namespace

TEST_CASE("a curve takes a double, and keeps all its digits") {
  data::Curve curve = curve_of("loss", {0.1, 1e300});
  curve.add(tensor(2));
  curve.add(3);
  CHECK(curve.values() == std::vector{0.1, 1e300, 2.0, 3.0});
}

TEST_CASE("a chart's ticks are round, on a linear scale and on a log scale") {
  CHECK(ticks_of({2.27, 0.31}, false) == "0.5 1 1.5 2 ");
  CHECK(ticks_of({-0.3, 0.3}, false) == "-0.3 -0.2 -0.1 0 0.1 0.2 0.3 ");
  CHECK(ticks_of({-1.7e308, 1e308}, false) == "-1.5e+308 -1e+308 -5e+307 0 5e+307 1e+308 ");
  CHECK(ticks_of({7, 7}, false) == "7 ");
  CHECK(ticks_of({kNan}, false).empty());
  CHECK(ticks_of({30, 0.004}, true) == "0.01 0.1 1 10 ");
  CHECK(ticks_of({2.3, 0.15, 0, -1}, true) == "0.2 0.5 1 2 ");
  CHECK(ticks_of({0.61, 0.93}, true) == "0.65 0.7 0.75 0.8 0.85 0.9 ");
  CHECK(ticks_of({1e-30, 1}, true) == "1e-30 1e-25 1e-20 1e-15 1e-10 1e-05 1 ");
}

TEST_CASE("several curves share their axes, and a legend names them") {
  const data::Curve training = curve_of("training", {100, 10, 1, 0});
  const data::Curve validation = curve_of("<validation>", {100, 10});
  const Scratch scratch;
  data::save_svg(scratch.path("svg"), {training, {validation, 2}},
                 {.title = "loss", .x_label = "batches", .log_scale = true});
  CHECK_THAT(
      scratch.read("svg"),
      Mentions("'M210.0 40.0L340.0 180.0L470.0 320.0L600.0 320.0'", "'M340.0 40.0L600.0 180.0'",
               ">training<", ">&#60;validation&#62;<", ">loss<", ">batches<", "0 or less"));
  CHECK_THROWS_WITH(data::save_svg(scratch.path("svg"), {}), Mentions("1 to 8 curves"));
  CHECK_THROWS_WITH(data::save_svg(scratch.path("svg"), {{training, 0}}), Mentions("every 0"));
}

#ifndef _WIN32
TEST_CASE("a chart's save that fails midway leaves the old file whole") {
  check_with_full_disk([](const std::string& path) { data::Curve("loss").save_svg(path); });
}
#endif

TEST_CASE("a curve resumes from a checkpoint bit for bit, and a damaged one is refused") {
  const Scratch scratch;
  check_resumes<data::Curve>(scratch, GENERATE(0, 1, 3, 4, 5, 9));

  StateDict damaged = load_safetensors(scratch.path("broken"));
  damaged.set("curve.steps", tensor(-1));
  save_safetensors(scratch.path("broken"), damaged);
  Run<data::Curve> run(scratch.path("broken"));
  CHECK_THROWS_WITH(run.checkpoint.resume(), Mentions("-1 steps"));
  CHECK(run.curve.steps() == 0);
}
