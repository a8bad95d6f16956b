// Backend: all that a device has to do. Queue: the way to put that work off.
//
// `dispatch` is the one door that instructions pass through on their way to either.
#pragma once

#include <exception>
#include <wick/error.hpp>
#include <wick/modes.hpp>

#include "instruction.hpp"

namespace wick {

// Instructions made ready to run many times.
class Executable {
 public:
  virtual ~Executable() = default;

  // Runs them with the addresses and scalars that their operands have now. A Fault does not
  // stop the run; it is thrown at the next read.
  virtual void launch() = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::byte* allocate(int64_t bytes) = 0;  // throws OutOfMemoryError
  virtual void release(std::byte* memory, int64_t bytes) noexcept = 0;
  virtual MemoryStats memory_stats() = 0;
  virtual void reset_peak_memory() = 0;
  virtual void empty_cache() = 0;

  // Copies between the host and a contiguous view, in order with the instructions. The host's
  // buffer is free again when the call returns.
  virtual void upload(const View& to, const void* from) = 0;
  virtual void download(void* to, const View& from) = 0;

  // May return before the work is done. `download` and `synchronize` wait, and throw any Fault.
  virtual void run(const Instruction& instruction) = 0;
  virtual void synchronize() = 0;

  // The instructions, and all they point to, outlive the result. Between launches their scalars
  // and the addresses of their storages may change, and nothing else. Storages that are not in
  // `moving` keep their address, and some of those share memory at different times.
  // By default a launch is a plain loop over `run`.
  virtual std::unique_ptr<Executable> prepare(std::span<const Instruction> instructions,
                                              std::span<Storage* const> moving);

  // A backend that makes its plans elsewhere, as a remote one does, gives the queue that leads
  // there. `compile` then passes the instructions on as they come.
  virtual Queue* own_queue() { return nullptr; }

  // How much scratch memory an op that works a piece at a time should give to each piece. A CPU is
  // fastest when a piece fits in its caches; a GPU needs larger pieces to keep all its cores busy.
  virtual int64_t preferred_scratch_bytes() const { return 4 << 20; }
};

// Backends are made on first use and never destroyed, so a tensor may outlive main.
Backend& backend_for(Device device);
Backend& cpu_backend();
Backend& cuda_backend(int index);  // in cuda/; throws DeviceError if there is no such GPU

// In remote/. `index` is that of a Device, and the address is its "HOST:PORT".
Backend& remote_backend(int index);
std::string remote_address(int index);

// Instructions that wait to be run together. compile/queue.cpp is the one to read.
class Queue {
 public:
  virtual ~Queue() = default;
  virtual void push(const Instruction& instruction) = 0;  // copies what it needs of the operands
  virtual void flush() = 0;                               // runs all that waits, in order
  virtual bool holds(const Storage& storage) const = 0;   // whether it is keeping this alive
};

// Runs an instruction, or queues it under `compile`. One with an empty result is dropped.
void dispatch(Instruction instruction);

// To be called before the host looks at any tensor's elements. It runs this thread's queue, and
// throws the error, if there is one, that an earlier plan put off with `defer_error`, here or on a
// thread that has since ended.
void prepare_to_read();
void defer_error(std::exception_ptr error);
void ignore_errors_of_ended_threads();  // on this thread, from now on

}  // namespace wick
