// Footprints: which bytes of device memory a graph node reads and writes.
//
// Nodes with no path of edges between them may run at the same time. Shuffling them shows a missing
// edge only when the order happens to be wrong and the test happens to look. Comparing footprints
// shows it at every launch: if two such nodes touch one byte and either writes it, they race.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <span>
#include <vector>

#include "memory.hpp"

namespace wick::emulator {

struct Footprint {
  struct Range {
    Address begin;
    Address end;
  };
  std::array<std::vector<Range>, 2> ranges;  // by Access

  // Neighbouring threads mostly touch neighbouring bytes, so the last range usually just grows.
  void add(Address address, uint64_t bytes, Access access) {
    if (!is_device(address)) return;
    std::vector<Range>& list = ranges[static_cast<size_t>(access)];
    if (!list.empty() && list.back().begin <= address && address <= list.back().end) {
      list.back().end = std::max(list.back().end, address + bytes);
    } else {
      list.push_back({address, address + bytes});
    }
  }

  void add(const Footprint& other);

  // Sorts the ranges, and joins those that touch.
  void compact();
};

// The footprint of the node that is running, or null outside a graph.
extern Footprint* current_footprint;

// Calls visit(i, j, address), with i < j, wherever two compacted footprints share a byte that at
// least one of them writes.
void for_each_conflict(std::span<const Footprint> footprints,
                       const std::function<void(size_t, size_t, Address)>& visit);

}  // namespace wick::emulator
