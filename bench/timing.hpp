// How every Wick benchmark is timed. common.py and libtorch_step.cpp time theirs in the same way.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>
#include <vector>

namespace bench {

// For each call, the median of seven rounds of about a tenth of a second each, after a warm-up. A
// call takes its own number, and `wait` waits for the device. The calls take turns, round by
// round, so that a slow spell of the machine falls on them all.
inline std::vector<double> microseconds_per_call(const std::vector<std::function<void(int)>>& calls,
                                                 const std::function<void()>& wait) {
  const auto round = [&](const std::function<void(int)>& call, int count) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < count; ++i) call(i);
    wait();
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
               .count() /
           count;
  };
  for (const auto& call : calls) round(call, 8);
  const int count = std::max(4, static_cast<int>(1e5 / round(calls[0], 8)));

  constexpr int kRounds = 7;
  std::vector<std::array<double, kRounds>> times(calls.size());
  for (int r = 0; r < kRounds; ++r) {
    for (size_t i = 0; i < calls.size(); ++i) times[i][r] = round(calls[i], count);
  }
  std::vector<double> medians;
  for (auto& rounds : times) {
    std::sort(rounds.begin(), rounds.end());
    medians.push_back(rounds[kRounds / 2]);
  }
  return medians;
}

}  // namespace bench
