// Backend: the interface that every device implements. Queue: the interface for deferring work.
//
// Every instruction reaches a backend or a queue through `dispatch`, and every value comes back to
// the host through `read`.
#pragma once

#include <wick/error.hpp>
#include <wick/modes.hpp>

#include "check.hpp"
#include "failure.hpp"
#include "instruction.hpp"
#include "tiled_run.hpp"

namespace wick {

// A list of instructions that a backend has prepared, to be launched many times.
class Executable {
 public:
  // Thrown when a launch stops early. The instructions before `position` have run, and those after
  // it have not. The one at `position` has failed, or if `failure` is empty, has yet to run.
  struct Interruption {
    size_t position;
    std::optional<Failure> failure;
  };

  virtual ~Executable() = default;

  // Runs the instructions with their operands' current addresses and scalars. The result means the
  // same as that of Backend::run.
  virtual PendingErrors launch() = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  // ---- Required: memory, copies, and kernels for all but the fused opcodes ----

  virtual std::byte* allocate(int64_t bytes) = 0;  // throws OutOfMemoryError
  virtual void release(std::byte* memory, int64_t bytes) noexcept = 0;
  virtual MemoryStats memory_stats() = 0;
  virtual void reset_peak_memory() = 0;
  virtual void empty_cache() = 0;

  // Copies between the host and a contiguous view, in order with the instructions. The host's
  // buffer may be reused as soon as the call returns.
  virtual void upload(const View& to, const void* from) = 0;
  virtual void download(void* to, const View& from) = 0;

  // Runs one instruction. A synchronous backend throws any Fault, and returns no pending errors.
  // An asynchronous backend learns of a Fault only later. So it opens a check in the storages'
  // FailureLog, and returns that check as a pending error. It must close the check by the end of
  // the next `download` or `synchronize`.
  virtual PendingErrors run(const Instruction& instruction) = 0;
  virtual void synchronize() = 0;

  // ---- Optional, for speed ----

  // Whether the backend has a kernel for a fused opcode. If not, the op runs its plain definition.
  virtual bool accepts(Opcode /*fused*/) const { return false; }

  // Whether it supports the bfloat16 variants of `matmul` and `conv2d`; see opcodes.inc.
  virtual bool multiplies_mixed_dtypes() const { return false; }
  virtual bool convolves_pairs() const { return false; }

  // Prepares a plan's instructions for repeated launches. By default it returns null, and the plan
  // then calls `run` for each instruction.
  //
  // The instructions and their operands outlive the result. Between launches, only their scalars
  // and the addresses of the storages in `moving` may change. The other storages keep their
  // address, and some of them use the same memory at different times. If `moving` is empty, the
  // plan is frozen, and on the CPU its scalars are constant too.
  virtual std::unique_ptr<Executable> prepare(std::span<const Instruction> /*instructions*/,
                                              std::span<Storage* const> /*moving*/,
                                              std::span<const TiledRun> /*runs*/) {
    return nullptr;
  }

  // The filter for batch tiling (tiled_run.hpp). If it is null, `prepare` is given no `runs`.
  virtual RunFilter run_filter(int64_t /*rows*/) const { return nullptr; }

  // How much scratch memory an op that works a piece at a time should give to each piece. A CPU is
  // fastest when a piece fits in its caches; a GPU needs larger pieces to keep all its cores busy.
  virtual int64_t preferred_scratch_bytes() const { return 4 << 20; }

  // ---- For a backend whose storages live in another process ----

  // Plans are made in the process that holds the memory. So `compile` first offers each instruction
  // to `defer`. If the backend accepts, `launch_deferred` replaces the launch of a local plan.
  virtual bool defer(const Instruction& /*instruction*/) { return false; }
  virtual bool launch_deferred() { return false; }  // whether there was anything to launch

  // The other process keeps the FailureLog too. `download` and `synchronize` throw its failures.
  virtual int64_t take_skipped_updates(Storage& storage) {
    return failures_->take_skipped_updates(storage);
  }

  // ---- Common to all backends ----

  const std::shared_ptr<FailureLog>& failures() const { return failures_; }

 private:
  std::shared_ptr<FailureLog> failures_ = std::make_shared<FailureLog>();
};

// Backends are made on first use and never destroyed, so a tensor may outlive main. Each backend's
// folder defines one of these factory functions, and the layers above know nothing else about it.
Backend& backend_for(Device device);
Backend& cpu_backend();
Backend& cuda_backend(int index);       // throws DeviceError if there is no such GPU
Backend& remote_backend(int index);     // `index` is that of a Device
std::string remote_address(int index);  // its "HOST:PORT"

// Instructions that wait to be run together. The main implementation is in compile/queue.cpp.
class Queue {
 public:
  virtual ~Queue() = default;
  virtual void push(const Instruction& instruction) = 0;  // copies what it needs of the operands
  virtual void flush() = 0;  // runs or skips each instruction in order, as `run_or_skip` does
  virtual bool holds(const Storage& storage) const = 0;  // whether the queue keeps it alive

  // The compiled function has taken a raw pointer to `storage`, and may read it after any op.
  virtual void note_pointer_to(const Storage& /*storage*/) {}

  // A token that expires when the instructions now queued have run. Unlike the queue itself, the
  // token may be checked from another thread.
  virtual std::weak_ptr<void> until_flush() { return {}; }
};

// Runs an instruction, or queues it under `compile`. It is dropped if its output is empty.
void dispatch(Instruction&& instruction);

// Runs an instruction eagerly. It throws if the instruction fails or an input has failed.
void run_now(const Instruction& instruction);

// Runs an instruction whose op has already returned, so that nobody could catch an exception. A
// failure is recorded on the outputs instead, and returned. If `known_failure` is given, the
// instruction is skipped with that failure.
std::optional<Failure> run_or_skip(const Instruction& instruction,
                                   const std::optional<Failure>& known_failure = {});

// Call this before the host reads a storage's elements. It flushes this thread's queue, and throws
// if the elements were never computed, or if this thread has an unreported error.
void prepare_to_read(Storage& storage);
void read(void* to, const View& from);  // prepare_to_read, then download contiguous `from`

}  // namespace wick
