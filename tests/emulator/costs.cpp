// Counting sectors, bank conflicts and idle lanes. costs.hpp has the definitions.
#include "costs.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "switches.hpp"
#include "warp.hpp"

namespace wick::emulator {

std::vector<Cost>& costs = *new std::vector<Cost>;
CostMeter* CostMeter::current = nullptr;

namespace {

constexpr int kBanks = 32;
constexpr int kWordBytes = 4;

void keep_distinct(std::vector<Address>& values) {
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

// The pieces of `unit` bytes that the lanes touch, each once, by their numbers.
std::vector<Address> pieces(const Register& addresses, Mask lanes, int bytes, int unit) {
  std::vector<Address> found;
  for (const int lane : Lanes(lanes)) {
    for (int at = 0; at < bytes; at += unit) found.push_back((addresses[lane] + at) / unit);
  }
  keep_distinct(found);
  return found;
}

// Launches of one kernel with one grid share a row.
[[gnu::destructor]] void print_costs() {
  if (costs.empty() || !is_on("WICK_EMULATOR_COSTS")) return;
  std::map<std::pair<std::string, int64_t>, std::pair<int64_t, Cost>> rows;
  for (const Cost& cost : costs) {
    auto& [launches, sum] = rows[{cost.kernel, cost.blocks}];
    ++launches;
    for (const auto total :
         {&Cost::bytes_asked, &Cost::sectors, &Cost::distinct_sectors, &Cost::conflicts,
          &Cost::warp_instructions, &Cost::lane_instructions}) {
      sum.*total += cost.*total;
    }
    sum.worst_conflict = std::max(sum.worst_conflict, cost.worst_conflict);
    sum.longest_thread = std::max(sum.longest_thread, cost.longest_thread);
  }

  constexpr const char* kLine = "{:<16}{:>7}{:>9}{:>12}{:>12}{:>12}{:>7}{:>10}{:>6}{:>7}{:>9}\n";
  fmt::print(stderr, kLine, "kernel", "blocks", "launches", "asked", "moved", "least", "used",
             "conflicts", "worst", "idle", "longest");
  const auto percent = [](int64_t part, int64_t whole) {
    return fmt::format("{}%", whole > 0 ? 100 * part / whole : 0);
  };
  for (const auto& [key, row] : rows) {
    const auto& [launches, sum] = row;
    const int64_t moved = sum.sectors * kSectorBytes;
    const int64_t slots = sum.warp_instructions * kWarpSize;
    fmt::print(stderr, kLine, key.first, key.second, launches, sum.bytes_asked, moved,
               sum.distinct_sectors * kSectorBytes, percent(sum.bytes_asked, moved), sum.conflicts,
               sum.worst_conflict, percent(slots - sum.lane_instructions, slots),
               sum.longest_thread);
  }
}

}  // namespace

CostMeter::CostMeter(const std::string& kernel, int64_t blocks) : cost_{kernel, blocks} {
  if (is_on("WICK_EMULATOR_COSTS")) current = this;
}

CostMeter::~CostMeter() {
  if (std::exchange(current, nullptr) == nullptr) return;
  keep_distinct(touched_);
  cost_.distinct_sectors += std::ssize(touched_);
  costs.push_back(cost_);
}

// Every access is aligned to its size, so two lanes have either the same bytes or none in common.
void CostMeter::global_request(const Register& addresses, Mask lanes, int bytes, Access access) {
  cost_.bytes_asked += bytes * std::ssize(pieces(addresses, lanes, bytes, bytes));
  for (const Address sector : pieces(addresses, lanes, bytes, kSectorBytes)) {
    ++cost_.sectors;
    touched_.push_back(2 * sector + (access == Access::write ? 1 : 0));
  }
}

// The banks give 128 bytes at a time. So lanes of 8 bytes are served half a warp at a time and
// lanes of 16 a quarter, and only those that are served together can conflict.
void CostMeter::shared_request(const Register& addresses, Mask lanes, int bytes) {
  const int together = std::min(kWarpSize, kBanks * kWordBytes / bytes);
  for (int first = 0; first < kWarpSize; first += together) {
    const Mask served = lanes & kAllLanes >> (kWarpSize - together) << first;
    std::array<int64_t, kBanks> words{};
    for (const Address word : pieces(addresses, served, bytes, kWordBytes)) ++words[word % kBanks];
    const int64_t ways = std::ranges::max(words);
    cost_.worst_conflict = std::max(cost_.worst_conflict, ways);
    cost_.conflicts += std::max<int64_t>(ways - 1, 0);
  }
}

void CostMeter::instruction(Mask active, int64_t longest_thread) {
  ++cost_.warp_instructions;
  cost_.lane_instructions += std::popcount(active);
  cost_.longest_thread = std::max(cost_.longest_thread, longest_thread);
}

void CostMeter::operand(int64_t bytes) {
  const int64_t sectors = (bytes + kSectorBytes - 1) / kSectorBytes;
  cost_.bytes_asked += bytes;
  cost_.sectors += sectors;
  cost_.distinct_sectors += sectors;
}

}  // namespace wick::emulator

void wick_emulator_take_cost(wick::emulator::Cost* cost) {
  using wick::emulator::costs;
  *cost = costs.empty() ? wick::emulator::Cost() : costs.back();
  costs.clear();
}
