// Backend: all that a device has to do. Queue: the way to put that work off.
//
// `dispatch` is the one door that instructions pass through on their way to either, and `read` is
// the one way that values come back.
#pragma once

#include <wick/error.hpp>
#include <wick/modes.hpp>

#include "check.hpp"
#include "failure.hpp"
#include "instruction.hpp"
#include "tiled_run.hpp"

namespace wick {

// Instructions made ready to run many times.
class Executable {
 public:
  // Thrown when a launch stops early. All instructions before `position` have run, and none after
  // it. Without a failure, the one at `position` has still to run too.
  struct Interruption {
    size_t position;
    std::optional<Failure> failure;
  };

  virtual ~Executable() = default;

  // Runs them with the addresses and scalars that their operands have now. Returns as Backend::run.
  virtual PendingErrors launch() = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  // ---- What every backend gives: memory, copies, and kernels for all but the fused opcodes ----

  virtual std::byte* allocate(int64_t bytes) = 0;  // throws OutOfMemoryError
  virtual void release(std::byte* memory, int64_t bytes) noexcept = 0;
  virtual MemoryStats memory_stats() = 0;
  virtual void reset_peak_memory() = 0;
  virtual void empty_cache() = 0;

  // Copies between the host and a contiguous view, in order with the instructions. The host's
  // buffer is free again when the call returns.
  virtual void upload(const View& to, const void* from) = 0;
  virtual void download(void* to, const View& from) = 0;

  // A backend that finishes the work before it returns throws any Fault, and leaves none pending.
  // One that will learn of a Fault only later opens a check in the storages' FailureLog, returns
  // that, and closes it by the end of the next `download` or `synchronize`.
  virtual PendingErrors run(const Instruction& instruction) = 0;
  virtual void synchronize() = 0;

  // ---- What a backend may add, to be faster ----

  // Whether it has a kernel for a fused opcode. If not, the op runs its plain definition.
  virtual bool accepts(Opcode /*fused*/) const { return false; }

  // Whether it takes the two forms for bfloat16 that opcodes.inc describes.
  virtual bool multiplies_mixed_dtypes() const { return false; }
  virtual bool convolves_pairs() const { return false; }

  // The instructions, and all they point to, outlive the result. Between launches their scalars
  // and the addresses of their storages may change, and nothing else. Storages that are not in
  // `moving` keep their address, and some of those share memory at different times. If none
  // moves, the plan is frozen, and on the CPU its scalars stay too. If the result
  // is null, as by default, the plan calls `run` for each instruction.
  virtual std::unique_ptr<Executable> prepare(std::span<const Instruction> /*instructions*/,
                                              std::span<Storage* const> /*moving*/,
                                              std::span<const TiledRun> /*runs*/) {
    return nullptr;
  }

  // `prepare` is given no `runs` unless this gives a filter.
  virtual RunFilter run_filter(int64_t /*rows*/) const { return nullptr; }

  // How much scratch memory an op that works a piece at a time should give to each piece. A CPU is
  // fastest when a piece fits in its caches; a GPU needs larger pieces to keep all its cores busy.
  virtual int64_t preferred_scratch_bytes() const { return 4 << 20; }

  // ---- What a backend overrides if its storages live in another process ----

  // Plans are made where the memory is. So `compile` first offers each instruction here, and if
  // the backend takes it, calls `launch_deferred` where it would have launched a plan of its own.
  virtual bool defer(const Instruction& /*instruction*/) { return false; }
  virtual bool launch_deferred() { return false; }  // whether there was anything to launch

  // Failures are noted there too. `download` and `synchronize` then throw as `report` would.
  virtual SkippedUpdates take_skipped_updates(Storage& storage) {
    return failures_->take_skipped_updates(storage);
  }

  // ---- The same for all ----

  const std::shared_ptr<FailureLog>& failures() const { return failures_; }

 private:
  std::shared_ptr<FailureLog> failures_ = std::make_shared<FailureLog>();
};

// Backends are made on first use and never destroyed, so a tensor may outlive main. Each folder
// defines its own function, and nothing else in it is known to the folders above.
Backend& backend_for(Device device);
Backend& cpu_backend();
Backend& cuda_backend(int index);       // throws DeviceError if there is no such GPU
Backend& remote_backend(int index);     // `index` is that of a Device
std::string remote_address(int index);  // its "HOST:PORT"

// Instructions that wait to be run together. compile/queue.cpp is the one to read.
class Queue {
 public:
  virtual ~Queue() = default;
  virtual void push(const Instruction& instruction) = 0;  // copies what it needs of the operands
  virtual void flush() = 0;  // runs or skips all that waits, in order, as `run_or_skip` does
  virtual bool holds(const Storage& storage) const = 0;  // whether it is keeping this alive

  // The function has taken a raw pointer, through which it may look at the storage after any op.
  virtual void note_pointer_to(const Storage& /*storage*/) {}

  // Expires when what waits now has run. Unlike the queue, it can be watched from another thread.
  virtual std::weak_ptr<void> until_flush() { return {}; }
};

// Runs an instruction, or queues it under `compile`. One with an empty result is dropped.
void dispatch(Instruction&& instruction);

// For a caller that is there to catch: it throws if the instruction fails or an input has failed.
void run_now(const Instruction& instruction);

// For a caller that has moved on: the failure is noted on the outputs instead, and returned. With a
// `refusal`, the instruction is already known to fail, and is not tried.
std::optional<Failure> run_or_skip(const Instruction& instruction,
                                   const std::optional<Failure>& refusal = {});

// To be called before the host looks at a storage's elements. It runs this thread's queue, and
// throws if they were never computed, or an error is waiting for this thread.
void prepare_to_read(Storage& storage);
void read(void* to, const View& from);  // that, and a download of the contiguous `from`

}  // namespace wick
