// The door that every instruction passes through, and what happens there to one that cannot run.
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
struct Inputs {
  explicit Inputs(const Instruction& instruction) {
    look_at(instruction.inputs);
    if (info(instruction.opcode).has(OpcodeInfo::kReadsOutputs)) look_at(instruction.outputs);
  }

  void look_at(std::span<const Argument> operands) {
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

void run_and_note(const Instruction& instruction, PendingErrors pending) {
  const Storage& first = *instruction.output().storage;
  Backend& backend = first.backend();
  // `depend` has no kernel, and `Inputs` has already looked at its operands. But the failures of a
  // remote storage are noted on its server, so there it has to be sent.
  if (instruction.opcode != Opcode::depend || first.device().is_remote())
    pending |= backend.run(instruction);
  if (!pending && !any_is_marked(instruction.outputs)) return;

  // An output never overlaps itself, so one with as many bytes as its storage replaces them all.
  const bool replaces = !info(instruction.opcode).has(OpcodeInfo::kReadsOutputs);
  for (const Argument& output : instruction.outputs) {
    const auto& [storage, dtype, layout] = *output.view;
    const bool is_whole = replaces && layout.numel() * size_of(dtype) == storage->bytes();
    backend.failures()->note_written(*storage, pending, is_whole);
  }
}

// A weight whose update is skipped still has its old values. The result of `cat` with one piece
// skipped has a hole, and nothing can be made of it.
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
    if (instruction.opcode == Opcode::depend) log.note_skipped_step(storage);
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
  const Inputs inputs(instruction);
  if (inputs.failure) inputs.failed_input->backend().failures()->report(inputs.failed_input);
  run_and_note(instruction, inputs.pending);
}

std::optional<Failure> run_or_skip(const Instruction& instruction,
                                   const std::optional<Failure>& refusal) {
  const Inputs inputs(instruction);
  if (inputs.failure) return skip(instruction, *inputs.failure, inputs.pending);
  if (refusal) return skip(instruction, *refusal, inputs.pending);

  // A run that fails may have given some outputs memory, which `skip` would take for old values.
  std::vector<Storage*> blank;
  for (const Argument& output : instruction.outputs) {
    Storage* storage = output.view->storage.get();
    if (instruction.in_place && !storage->has_memory()) blank.push_back(storage);
  }
  try {
    const ErrorOrigin origin(instruction.origin);
    run_and_note(instruction, inputs.pending);
    return std::nullopt;
  } catch (const std::exception&) {
    for (Storage* storage : blank) storage->release();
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
  storage.backend().failures()->report(&storage);  // the wait may have brought a Fault to light
}

}  // namespace wick
