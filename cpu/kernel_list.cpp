// Preparing a plan's kernels, and what a launch does if one fails. kernel_list.hpp has the idea.
#include "kernel_list.hpp"

#include "float_mode.hpp"
#include "tracer.hpp"

namespace wick::cpu {

KernelList::KernelList(const IsaTarget& target, std::span<const Instruction> instructions,
                       std::span<const TiledRun> runs, bool is_frozen)
    : instructions_(instructions) {
  const FloatMode no_traps;  // preparing converts scalars
  for (size_t i = 0; i < instructions.size();) {
    const Instruction& instruction = instructions[i];
    Backend& backend = instruction.output().storage->backend();
    if (!runs.empty() && runs.front().first == i) {
      const TiledRun& run = runs.front();
      entries_.push_back(
          {target.prepare_tiles(instructions.subspan(i, run.end() - i), run), i, true});
      i = run.end();
      runs = runs.subspan(1);
    } else if (&backend == &cpu_backend()) {
      entries_.push_back({target.prepare(instruction, is_frozen), i++});
    } else {  // on a server, each client's backend stops work if that client has left
      entries_.push_back({[&backend, &instruction](Context&) { backend.run(instruction); }, i++});
    }
  }
}

// If a TiledRun meets a bad label in one tile, all its results are left half done, whereas eager
// mode would have finished every result before the loss. But a run writes only new tensors, so no
// old value is lost. The interruption therefore carries no failure. The plan repeats those
// instructions without batch tiling, and meets the error where eager mode would have.
PendingErrors KernelList::launch() {
  const FloatMode no_traps;
  Context& context = Context::of_this_thread();
  for (const auto& [kernel, position, is_tiled] : entries_) {
    try {
      const ErrorOrigin origin(instructions_[position].origin);
      const KernelTimer timer(is_tiled ? nullptr : instructions_[position].elapsed_us);
      kernel(context);
    } catch (const std::exception&) {
      if (is_tiled) throw Interruption{position, std::nullopt};
      throw Interruption{position, Failure::from(std::current_exception())};
    }
  }
  return {};
}

}  // namespace wick::cpu
