// The progress bar: it shows what happened, and costs a step next to nothing.
#include <algorithm>
#include <chrono>
#include <thread>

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

TEST_CASE("a bar takes a double, and keeps all its digits") {
  std::ostringstream log;
  data::ProgressBar bar(1, {.out = &log});
  bar.show("reward", 1e300);
  bar.update(1);
  CHECK_THAT(log.str(), Mentions("reward 1e+300"));
}
