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
    } else {  // a server's client has a backend of its own, which stops if the client has gone
      entries_.push_back({[&backend, &instruction](Context&) { backend.run(instruction); }, i++});
    }
  }
}

// A bad label in one tile leaves all of a run's results half done, where eager mode would finish
// those that come before the loss. But a run writes only new tensors, so no harm has been done yet.
// The plan takes the run again, one whole instruction at a time, and meets the error in its place.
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
