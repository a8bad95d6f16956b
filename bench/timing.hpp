// How every Wick benchmark is timed. common.py and libtorch_step.cpp time theirs in the same way.
#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <vector>

namespace bench {

// For each call, the median of seven rounds of about a tenth of a second each, after a warm-up. A
// call takes its own number, and `wait` waits for the device. The calls take turns, round by
// round, so that a slow spell of the machine falls on them all. A `brief` timing, for tables of a
// thousand rows, has five rounds of about 2 ms.
inline std::vector<double> microseconds_per_call(const std::vector<std::function<void(int)>>& calls,
                                                 const std::function<void()>& wait,
                                                 bool brief = false) {
  const auto round = [&](const std::function<void(int)>& call, int count) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < count; ++i) call(i);
    wait();
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
               .count() /
           count;
  };
  const int trial = brief ? 1 : 8;
  for (const auto& call : calls) round(call, trial);
  const double estimate = round(calls[0], trial);
  const int count = static_cast<int>(brief ? 1 + 2e3 / estimate : std::max(4.0, 1e5 / estimate));

  std::vector<std::vector<double>> times(calls.size());
  for (int r = 0; r < (brief ? 5 : 7); ++r) {
    for (size_t i = 0; i < calls.size(); ++i) times[i].push_back(round(calls[i], count));
  }
  std::vector<double> medians;
  for (auto& rounds : times) {
    std::sort(rounds.begin(), rounds.end());
    medians.push_back(rounds[rounds.size() / 2]);
  }
  return medians;
}

}  // namespace bench
