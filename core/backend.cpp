// `dispatch`, which every instruction passes through, and the propagation of errors from an
// instruction's inputs to its outputs. failure.hpp has the idea.
#include "backend.hpp"

#include <algorithm>
#include <vector>

#include "check.hpp"
#include "tracer.hpp"

namespace wick {

namespace {

bool any_is_marked(std::span<const Argument> operands) {
  return std::ranges::any_of(operands, [](const Argument& x) {
    return x.view != nullptr && x.view->storage->is_marked();
  });
}

// The failure of an instruction's input, if any, and the pending errors that its results inherit.
struct InputErrors {
  explicit InputErrors(const Instruction& instruction) {
    inspect(instruction.inputs);
    if (info(instruction.opcode).has(OpcodeInfo::kReadsOutputs)) inspect(instruction.outputs);
  }

  void inspect(std::span<const Argument> operands) {
    for (const Argument& x : operands) {
      if (x.view == nullptr || !x.view->storage->is_marked()) continue;
      Storage& storage = *x.view->storage;
      std::optional<Failure> found = storage.backend().failures()->failure_of(storage, pending);
      if (failure || !found) continue;
      failure = std::move(found);
      failed_input = &storage;
    }
  }

  std::optional<Failure> failure;
  Storage* failed_input = nullptr;
  PendingErrors pending;
};

void run_and_propagate(const Instruction& instruction, PendingErrors pending) {
  const Storage& first = *instruction.output().storage;
  Backend& backend = first.backend();
  // `depend` has no kernel, and InputErrors has already checked its operands. But a remote
  // storage's failures are logged on the server, so a remote `depend` has to be sent there.
  if (instruction.opcode != Opcode::depend || first.device().is_remote())
    pending |= backend.run(instruction);
  if (!pending && !any_is_marked(instruction.outputs)) return;

  // An output never overlaps itself, so one as large as its storage overwrites all of it.
  const bool replaces = !info(instruction.opcode).has(OpcodeInfo::kReadsOutputs);
  for (const Argument& output : instruction.outputs) {
    const auto& [storage, dtype, layout] = *output.view;
    const bool is_whole = replaces && layout.numel() * size_of(dtype) == storage->bytes();
    backend.failures()->note_written(*storage, pending, is_whole);
  }
}

// Records that an instruction did not run. The target of an in-place op, such as a weight whose
// update is skipped, still has its old values, and only gets a pending error. Any other output is
// lost: the result of `cat` with one piece skipped has a hole, so it is useless.
Failure skip(const Instruction& instruction, const Failure& cause, PendingErrors of_inputs) {
  FailureLog& log = *instruction.output().storage->backend().failures();
  PendingErrors pending = log.add(cause);
  pending |= of_inputs;
  for (const Argument& output : instruction.outputs) {
    Storage& storage = *output.view->storage;
    if (instruction.in_place && storage.has_memory()) {
      log.note_written(storage, pending, /*is_whole=*/false);
    } else {
      log.note_lost(storage, pending, cause);
    }
    if (instruction.opcode == Opcode::depend) log.note_skipped_update(storage);
  }
  return cause;
}

}  // namespace

void dispatch(Instruction&& instruction) {
  const View& first = instruction.output();
  if (first.layout.numel() == 0) return;

  const detail::Modes& modes = detail::modes;
  instruction.origin = modes.op;
  instruction.in_place = !first.storage->was_made_by_this_op();
  if (modes.validate) validate(instruction);
  const TraceSpan span = modes.trace != nullptr ? Tracer::span(instruction) : TraceSpan();
  if (modes.queue != nullptr) {
    modes.queue->push(instruction);
  } else {
    run_now(instruction);
  }
}

void run_now(const Instruction& instruction) {
  const InputErrors inputs(instruction);
  if (inputs.failure) inputs.failed_input->backend().failures()->report(inputs.failed_input);
  run_and_propagate(instruction, inputs.pending);
}

std::optional<Failure> run_or_skip(const Instruction& instruction,
                                   const std::optional<Failure>& known_failure) {
  const InputErrors inputs(instruction);
  if (inputs.failure) return skip(instruction, *inputs.failure, inputs.pending);
  if (known_failure) return skip(instruction, *known_failure, inputs.pending);

  // A failed run may have allocated some outputs, and `skip` would mistake that memory for old
  // values. So those outputs are released again on failure.
  std::vector<Storage*> unallocated;
  for (const Argument& output : instruction.outputs) {
    Storage* storage = output.view->storage.get();
    if (instruction.in_place && !storage->has_memory()) unallocated.push_back(storage);
  }
  try {
    const ErrorOrigin origin(instruction.origin);
    run_and_propagate(instruction, inputs.pending);
    return std::nullopt;
  } catch (const std::exception&) {
    for (Storage* storage : unallocated) storage->release();
    return skip(instruction, Failure::from(std::current_exception()), inputs.pending);
  }
}

void prepare_to_read(Storage& storage) {
  if (detail::modes.queue != nullptr) detail::modes.queue->flush();
  storage.backend().failures()->report(&storage);
}

void read(void* to, const View& from) {
  Storage& storage = *from.storage;
  prepare_to_read(storage);
  if (from.layout.numel() == 0) return;
  storage.backend().download(to, from);
  storage.backend().failures()->report(&storage);  // the download may have revealed a Fault
}

}  // namespace wick
