// Counting the live bytes at each task. liveness.hpp has the idea.
#include "liveness.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "caching_allocator.hpp"

namespace wick::compiler {

int64_t allocated(int64_t bytes) {
  return bytes == 0 ? 0 : CachingAllocator::size_class(bytes).bytes;
}

Liveness::Liveness(const Graph& graph)
    : graph_(graph), lives_(graph.slots.size()), bytes_at_(graph.tasks.size() + 1) {
  for (size_t i = 0; i < graph.tasks.size(); ++i) {
    for_each_view(graph.tasks[i], [&](const Value& value) {
      lives_[value.slot] = {std::min(lives_[value.slot].first, i), i};
    });
  }
  // Record each allocation and each free at its task. A prefix sum then gives the live bytes.
  for (size_t i = 0; i < graph.slots.size(); ++i) {
    const Slot& slot = graph.slots[i];
    if (!lives_[i].is_used() || !slot.is_new) continue;
    bytes_at_[lives_[i].first] += allocated(slot.bytes);
    if (slot.is_temporary()) bytes_at_[lives_[i].last + 1] -= allocated(slot.bytes);
  }
  std::partial_sum(bytes_at_.begin(), bytes_at_.end(), bytes_at_.begin());
  peak_ = *std::max_element(bytes_at_.begin(), bytes_at_.end());
}

bool Liveness::try_merge(size_t first, size_t second, const Task& fused, size_t place) {
  // A temporary that only these two tasks used disappears, unless the fused task still uses it.
  std::map<int, Lifetime> changed;
  for (const Value& output : graph_.tasks[first].outputs) {
    const Lifetime& life = lives_[output.slot];
    if (graph_.slots[output.slot].is_temporary() && life.first >= first && life.last <= second)
      changed[output.slot] = {};
  }
  for_each_view(fused, [&](const Value& value) {
    if (!graph_.slots[value.slot].is_new) return;
    const Lifetime& life = lives_[value.slot];
    changed[value.slot] = {std::min(life.first, place), std::max(life.last, place)};
  });

  // Nothing changes outside first..second, so only that range is recounted.
  std::vector<int64_t> bytes(&bytes_at_[first], &bytes_at_[second + 1]);
  for (const auto& [index, life] : changed) {
    const Slot& slot = graph_.slots[index];
    for (size_t i = first; i <= second; ++i) {
      const auto held = [&](const Lifetime& l) {
        return l.first <= i && (i <= l.last || slot.is_held) ? allocated(slot.bytes) : 0;
      };
      bytes[i - first] += held(life) - held(lives_[index]);
    }
  }
  if (*std::max_element(bytes.begin(), bytes.end()) > peak_ + kNegligibleBytes) return false;
  std::copy(bytes.begin(), bytes.end(), &bytes_at_[first]);
  for (const auto& [index, life] : changed) lives_[index] = life;
  return true;
}

}  // namespace wick::compiler
