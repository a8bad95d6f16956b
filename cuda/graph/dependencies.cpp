// The comparison of address ranges that dependencies.hpp describes.
#include "dependencies.hpp"

#include <algorithm>

namespace wick::cuda {
namespace {

bool conflict(const std::vector<Access>& first, const std::vector<Access>& second) {
  for (const Access& a : first) {
    for (const Access& b : second) {
      if ((a.writes || b.writes) && a.begin < b.end && b.begin < a.end) return true;
    }
  }
  return false;
}

}  // namespace

std::vector<Access> accesses_of(const Instruction& instruction, std::span<Storage* const> local) {
  std::vector<Access> accesses;
  for (const bool writes : {true, false}) {
    for (const Argument& operand : writes ? instruction.outputs : instruction.inputs) {
      const View* view = operand.view;
      if (view == nullptr || view->layout.numel() == 0) continue;
      if (std::ranges::count(local, view->storage.get()) > 0) continue;
      const auto base = reinterpret_cast<uintptr_t>(view->storage->memory());
      const auto [begin, end] = view->layout.extent();
      const int64_t size = size_of(view->dtype);
      accesses.push_back({base + begin * size, base + end * size, writes});
    }
  }
  return accesses;
}

std::vector<std::vector<size_t>> dependencies(std::span<const std::vector<Access>> accesses) {
  std::vector<std::vector<size_t>> waits_for(accesses.size());
  for (size_t i = 0; i < accesses.size(); ++i) {
    // Walking backwards, we reach j only after every instruction that could be waiting for j.
    std::vector<bool> is_before(i);  // for each j, whether i already waits for it indirectly
    for (size_t j = i; j-- > 0;) {
      if (!is_before[j]) {
        if (!conflict(accesses[j], accesses[i])) continue;
        waits_for[i].push_back(j);
      }
      for (const size_t earlier : waits_for[j]) is_before[earlier] = true;
    }
  }
  return waits_for;
}

}  // namespace wick::cuda
