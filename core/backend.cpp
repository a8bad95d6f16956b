// The door that every instruction passes through, and the plainest way to run a plan.
#include "backend.hpp"

#include <algorithm>
#include <atomic>
#include <new>
#include <utility>
#include <vector>

#include "tracer.hpp"

namespace wick {

namespace {

// An error waits for the next read of the thread that caused it. If that thread ends first, the
// error is orphaned, and goes to the next read of any thread. As on one thread, the first is kept.
std::atomic<std::exception_ptr*> orphan = nullptr;

struct Deferred {
  ~Deferred() {
    if (!error) return;
    auto* mine = new (std::nothrow) std::exception_ptr(std::exchange(error, nullptr));
    std::exception_ptr* none = nullptr;
    if (!orphan.compare_exchange_strong(none, mine)) delete mine;
  }
  std::exception_ptr error;
  bool adopts_orphans = true;
};
thread_local Deferred deferred;

bool reads_any(const Instruction& instruction, std::span<const Storage* const> storages) {
  return std::ranges::any_of(instruction.inputs, [&](const Argument& input) {
    return input.view != nullptr && std::ranges::count(storages, input.view->storage.get()) > 0;
  });
}

class InstructionLoop final : public Executable {
 public:
  InstructionLoop(Backend& backend, std::span<const Instruction> instructions)
      : backend_(backend), instructions_(instructions) {}

  // An instruction may find no memory for its scratch space. Its results are then lost, and so are
  // those of whatever needs them, but the rest still runs.
  void launch() override {
    // An error must name the op that queued the instruction, not the one that ended the wait.
    const detail::Override<const detail::ModuleScope*> no_module(detail::modes.module, nullptr);
    std::exception_ptr no_memory;
    std::vector<const Storage*> lost;
    for (const Instruction& instruction : instructions_) {
      const detail::Override<const char*> origin(detail::modes.op, instruction.origin);
      try {
        if (lost.empty() || !reads_any(instruction, lost)) {
          backend_.run(instruction);
          continue;
        }
      } catch (const OutOfMemoryError&) {
        if (!no_memory) no_memory = std::current_exception();
      } catch (const Error&) {
        defer_error(std::current_exception());  // after a Fault, the results were still written
        continue;
      }
      for (const Argument& output : instruction.outputs) lost.push_back(output.view->storage.get());
    }
    if (no_memory) std::rethrow_exception(no_memory);
  }

 private:
  Backend& backend_;
  std::span<const Instruction> instructions_;
};

}  // namespace

std::unique_ptr<Executable> Backend::prepare(std::span<const Instruction> instructions,
                                             std::span<Storage* const> /*moving*/) {
  return std::make_unique<InstructionLoop>(*this, instructions);
}

void dispatch(Instruction instruction) {
  const View& first = instruction.outputs.empty() ? instruction.input() : instruction.output();
  if (first.layout.numel() == 0) return;

  const detail::Modes& modes = detail::modes;
  instruction.origin = modes.op;
  if (modes.validate) validate(instruction);
  const TraceSpan span = modes.trace != nullptr ? Tracer::span(instruction) : TraceSpan();
  if (modes.queue != nullptr) {
    modes.queue->push(instruction);
  } else {
    first.storage->backend().run(instruction);
  }
}

void prepare_to_read() {
  if (detail::modes.queue != nullptr) detail::modes.queue->flush();
  if (deferred.error) std::rethrow_exception(std::exchange(deferred.error, nullptr));
  if (orphan.load(std::memory_order_relaxed) == nullptr || !deferred.adopts_orphans) return;
  const std::unique_ptr<std::exception_ptr> adopted(orphan.exchange(nullptr));
  if (adopted) std::rethrow_exception(*adopted);
}

void ignore_errors_of_ended_threads() { deferred.adopts_orphans = false; }

void defer_error(std::exception_ptr error) {
  if (!deferred.error) deferred.error = std::move(error);
}

}  // namespace wick
