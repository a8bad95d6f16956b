// KernelList: a plan's executable on the CPU. Each instruction becomes one prepared kernel, except
// that a whole TiledRun becomes a single one. `compile` and `freeze` both launch a KernelList.
#pragma once

#include "backend.hpp"
#include "isa_target.hpp"

namespace wick::cpu {

class KernelList final : public Executable {
 public:
  KernelList(const IsaTarget& target, std::span<const Instruction> instructions,
             std::span<const TiledRun> runs, bool is_frozen);

  PendingErrors launch() override;  // in the calling thread's context

  void run(Context& context) const {
    for (const Entry& entry : entries_) entry.kernel(context);
  }

 private:
  struct Entry {
    Prepared kernel;
    size_t position;  // of its first instruction
    bool is_tiled = false;
  };

  std::span<const Instruction> instructions_;
  std::vector<Entry> entries_;
};

}  // namespace wick::cpu
