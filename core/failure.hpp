// Late errors: failures that are found after the op has returned, and how they propagate.
//
// In eager mode on the CPU, an op that fails throws, and the rest of the program never runs. Under
// `compile`, on a remote device or on a GPU, the program is far ahead when the failure is found:
//
//   loss = cross_entropy(logits, labels);     fails: a label is out of range
//   loss.backward();                          has already been queued,
//   adam.step();                              and so has this
//
// So the failure is recorded on the storages, and propagates from inputs to outputs. An affected
// storage is in one of two states:
//
//   lost        Its values were never computed, like the loss and the gradients above. Every read
//               throws, on any thread, until one write overwrites the whole storage.
//   unchecked   It has values, but also a *pending error*: it depends on work that has failed, or
//               that may still fail. The weights above are unchecked, since their update was
//               skipped. So is everything that a GPU computes from labels or indices whose range
//               check has not finished. If the work failed, a read throws until the failure has
//               been *reported*, which means thrown once.
//
// An instruction is skipped if an input is lost, or is unchecked and the failure is already known.
// Training therefore stops at the bad step until the program has seen the error, as it would in
// eager mode. The thread that requested the failed work also gets the error at its next read of any
// tensor on that device. An error that is never reported is printed at exit.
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

// An exception as plain data, which any thread may rethrow, and a server can send to a client.
struct Failure {
  enum class Type : std::uint8_t { device, value, index, out_of_memory };

  static Failure from(const std::exception_ptr& error);
  [[noreturn]] void raise() const;
  void print_as_unread() const;  // to stderr

  Type type;
  std::string message;
};

// The failures that a storage's values may depend on. Failures and unfinished checks are numbered
// in order, and {.threads = 0b100, .oldest = 5, .newest = 7} means "those of thread 2 that are
// numbered 5 to 7". A result gets the smallest range that covers its inputs' ranges. That is
// conservative, since the range may include an unrelated failure between two relevant checks. In
// exchange, the struct stays three words, however long a program runs without a read.
struct PendingErrors {
  explicit operator bool() const { return threads != 0; }
  void operator|=(const PendingErrors& other) {
    threads |= other.threads;
    oldest = std::min(oldest, other.oldest);
    newest = std::max(newest, other.newest);
  }
  bool overlaps(const PendingErrors& other) const {
    return (threads & other.threads) != 0 && oldest <= other.newest && other.oldest <= newest;
  }

  std::uint64_t threads = 0;  // each thread has bit `thread_number() % 64`
  std::int64_t oldest = INT64_MAX;
  std::int64_t newest = 0;
};

// The state of a storage that is lost or unchecked. Nearly all storages have no ErrorState.
struct ErrorState {
  std::optional<Failure> error;  // what every read throws, if the storage is lost
  PendingErrors pending;
  std::int64_t skipped_updates = 0;  // of which the storage was a target (all_or_nothing.hpp)
};

// 1, 2, 3, ... for the threads of this process. A server uses its client's thread numbers.
std::int64_t thread_number();

// One backend's unreported failures. Its mutex also guards the ErrorStates of that backend.
class FailureLog {
 public:
  // ---- Running instructions ----

  // The failure that prevents an instruction from reading `storage` now, if there is one. The
  // storage's pending errors are added to `pending`, for the instruction's results to inherit.
  std::optional<Failure> failure_of(Storage& storage, PendingErrors& pending);

  // Logs a failure of work that this thread requested, and returns it as a pending error.
  PendingErrors add(const Failure& failure);

  void note_written(Storage& storage, PendingErrors pending, bool is_whole);
  void note_lost(Storage& storage, PendingErrors pending, const Failure& cause);
  void note_withheld(Storage& storage, const Failure& reason);  // `freeze` forbids reading it
  void note_skipped_update(Storage& storage);
  std::int64_t take_skipped_updates(Storage& storage);  // the count starts again from 0

  // ---- Asynchronous checks ----

  // A GPU checks labels while the host runs ahead. The backend opens a check when it launches such
  // a kernel. Once it has read the kernel's result, it closes the check, passing any fault.
  PendingErrors open_check();
  void close_check(std::int64_t number, std::int64_t thread, const std::optional<Failure>& fault);

  // ---- Reports ----

  // Throws if this thread has an unreported failure, or if `storage` cannot be read.
  void report(Storage* storage = nullptr);

  std::vector<Failure> take_unreported();  // empties the log, and returns each thread's first

 private:
  struct Entry {
    std::int64_t thread;
    PendingErrors numbers;  // the failure affects any storage whose pending errors overlap these
    Failure failure;
  };

  // These are called with the mutex held.
  void insert(const Entry& entry, bool may_merge);
  ErrorState& refreshed_state(Storage& storage);

  std::mutex mutex_;
  std::vector<Entry> unreported_;
  std::atomic<bool> has_unreported_ = false;  // lets a read skip the mutex when there are none
  std::int64_t last_number_ = 0;
  std::int64_t open_checks_ = 0;
  std::int64_t oldest_open_ = 0;  // no check with a lower number is open
};

}  // namespace wick
