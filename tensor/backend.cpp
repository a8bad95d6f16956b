// The door that every instruction passes through, and the plainest way to run a plan.
#include "backend.hpp"

#include <utility>

#include "tracer.hpp"

namespace wick {

namespace {

thread_local std::exception_ptr deferred_error;

class InstructionLoop final : public Executable {
 public:
  InstructionLoop(Backend& backend, std::span<const Instruction> instructions)
      : backend_(backend), instructions_(instructions) {}

  void launch() override {
    // An error must name the op that queued the instruction, not the one that ended the wait.
    const detail::Override<const detail::ModuleScope*> no_module(detail::modes.module, nullptr);
    for (const Instruction& instruction : instructions_) {
      const detail::Override<const char*> origin(detail::modes.op, instruction.origin);
      try {
        backend_.run(instruction);
      } catch (const OutOfMemoryError&) {
        throw;  // unlike after a Fault, the result was never written
      } catch (const Error&) {
        defer_error(std::current_exception());
      }
    }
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
  if (deferred_error) std::rethrow_exception(std::exchange(deferred_error, nullptr));
}

void defer_error(std::exception_ptr error) {
  if (!deferred_error) deferred_error = std::move(error);
}

}  // namespace wick
