// Failures that come late, and how they travel with the storage that they spoiled.
//
// In eager mode on the CPU, an op that fails throws, and the rest of the program never happens.
// Under `compile`, on a remote device or on a GPU, the program is far ahead by then:
//
//   loss = cross_entropy(logits, labels);     fails: a label is out of range
//   loss.backward();                          was asked for already,
//   adam.step();                              and so was this
//
// So the failure is noted on the storages, and spreads from inputs to outputs:
//
//   lost        Its values were never computed, like the loss and the gradients above. Every read
//               throws, on any thread, until one write replaces all of it.
//   unchecked   Its values are numbers, but depend on work that has failed, or may yet. The weights
//               are unchecked, since their update was skipped. So is all that a GPU computes from
//               labels or indices whose check has not finished. A read throws until the failure
//               has been *reported*, which means thrown once.
//
// Work with a lost input is skipped, and so is work with an input unchecked once its failure is
// known. Training therefore stands still from the bad step until the program has seen the error,
// as it would have in eager mode. The thread that asked for the failed work also gets the error at
// its next read of anything on that device. An error that nobody reads is printed at exit.
//
// Read next: `run_or_skip` in backend.cpp.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace wick {

class Storage;

// An exception as plain data, which any thread may throw again, and which can cross the wire.
struct Failure {
  enum class Type : std::uint8_t { device, value, index, out_of_memory };

  static Failure from(const std::exception_ptr& error);
  [[noreturn]] void raise() const;
  void print_as_unread() const;  // to the standard error

  Type type;
  std::string message;
};

// Which failures a storage's values may depend on. Failures and unfinished checks are numbered as
// they come, and {.threads = 0b100, .oldest = 5, .newest = 7} means "those of thread 2 that are
// numbered 5 to 7". A result has the least range that covers its inputs'. It may then cover a
// failure between two checks that it does depend on, but it stays three words, however long a
// program runs without a read.
struct PendingErrors {
  explicit operator bool() const { return threads != 0; }
  void operator|=(const PendingErrors& other) {
    threads |= other.threads;
    oldest = std::min(oldest, other.oldest);
    newest = std::max(newest, other.newest);
  }
  bool meets(const PendingErrors& other) const {
    return (threads & other.threads) != 0 && oldest <= other.newest && other.oldest <= newest;
  }

  std::uint64_t threads = 0;  // bit `thread_number() % 64` for each
  std::int64_t oldest = INT64_MAX;
  std::int64_t newest = 0;
};

// What an optimizer has to know of its tensors, to go on after steps that were skipped.
struct SkippedUpdates {
  bool is_lost = false;
  std::int64_t count = 0;  // of `depend` instructions, with this storage among their outputs
};

// What a storage carries while it is lost or unchecked. Nearly all storages have no Condition.
struct Condition {
  std::optional<Failure> loss;
  bool is_withheld = false;  // nothing failed, but `freeze` forbids a read; `loss` says why
  PendingErrors pending;
  std::int64_t skipped_steps = 0;
};

// 1, 2, 3, ... for the threads of this process. A server takes on the numbers of its client's.
std::int64_t thread_number();

// One backend's failures that have not been reported. It also guards the conditions of its
// storages.
class FailureLog {
 public:
  // ---- Work ----

  // The failure that keeps an instruction from reading `storage` now, if there is one. The
  // storage's own range is added to `pending`, for the instruction's results to inherit.
  std::optional<Failure> failure_of(Storage& storage, PendingErrors& pending);

  // Logs a failure of work that this thread asked for, and returns the PendingErrors that covers
  // it.
  PendingErrors add(const Failure& failure);

  void note_written(Storage& storage, PendingErrors pending, bool is_whole);
  void note_lost(Storage& storage, PendingErrors pending, const Failure& cause);
  void note_withheld(Storage& storage, const Failure& reason);  // by `freeze`
  void note_skipped_step(Storage& storage);
  SkippedUpdates take_skipped_updates(Storage& storage);  // the count starts again from 0

  // ---- Checks that finish late ----

  // A GPU checks labels while the host goes on. Its backend opens a check when it launches such a
  // kernel, and closes it once it has read the result, with the fault if there was one.
  PendingErrors open_check();
  void close_check(std::int64_t number, std::int64_t thread, const std::optional<Failure>& fault);

  // ---- Reports ----

  // Throws if this thread has a failure that is not reported, or if `storage` cannot be read.
  void report(Storage* storage = nullptr);

  std::vector<Failure> take_unreported();  // the first of each thread

 private:
  struct Entry {
    std::int64_t thread;
    PendingErrors numbers;  // a storage whose range meets these is spoilt by this failure
    Failure failure;
  };

  // These are called with the mutex held.
  void insert(const Entry& entry, bool may_merge);
  Condition& refreshed_condition(Storage& storage);

  std::mutex mutex_;
  std::vector<Entry> unreported_;
  std::atomic<bool> has_unreported_ = false;  // lets a read find that all is well without the mutex
  std::int64_t last_number_ = 0;
  std::int64_t open_checks_ = 0;
  std::int64_t oldest_open_ = 0;  // no check with a lower number is open
};

}  // namespace wick
