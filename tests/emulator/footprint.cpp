// Finding where footprints overlap, in one sweep from low addresses to high.
#include "footprint.hpp"

#include <algorithm>
#include <utility>

namespace wick::emulator {

Footprint* current_footprint = nullptr;

void Footprint::add(const Footprint& other) {
  for (const Access access : {Access::read, Access::write}) {
    for (const auto [begin, end] : other.ranges[static_cast<size_t>(access)]) {
      add(begin, end - begin, access);
    }
  }
}

void Footprint::compact() {
  Footprint scattered = std::exchange(*this, {});
  for (std::vector<Range>& list : scattered.ranges) std::ranges::sort(list, {}, &Range::begin);
  add(scattered);
}

void for_each_conflict(std::span<const Footprint> footprints,
                       const std::function<void(size_t, size_t, Address)>& visit) {
  struct Touch {
    Address begin;
    Address end;
    size_t node;
    bool writes;
  };
  std::vector<Touch> touches;
  for (size_t node = 0; node < footprints.size(); ++node) {
    for (const Access access : {Access::read, Access::write}) {
      for (const auto [begin, end] : footprints[node].ranges[static_cast<size_t>(access)]) {
        touches.push_back({begin, end, node, access == Access::write});
      }
    }
  }

  // Once sorted by their starts, the later ranges that overlap one come right after it.
  std::ranges::sort(touches, {}, &Touch::begin);
  for (auto a = touches.begin(); a != touches.end(); ++a) {
    for (auto b = a + 1; b != touches.end() && b->begin < a->end; ++b) {
      if (a->node == b->node || !(a->writes || b->writes)) continue;
      visit(std::min(a->node, b->node), std::max(a->node, b->node), b->begin);
    }
  }
}

}  // namespace wick::emulator
