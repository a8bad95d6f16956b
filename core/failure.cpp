// The log of failures, and the error states of storages. failure.hpp has the idea.
//
// The life of one failure, say a bad label under `compile`:
//
//   add            The failure gets a number, say 7, and an entry in the log.
//   note_lost      The loss was not computed. Its storage is marked as lost.
//   failure_of     Each later instruction checks its inputs, finds the error, and is skipped.
//   note_written   A weight whose update was skipped is unchecked: its pending errors include 7.
//   report         The program reads something. The entry leaves the log, and is thrown.
//
// After that the weight's pending errors match no entry, so the weight can be used again.
#include "failure.hpp"

#include <cstdio>
#include <set>
#include <utility>
#include <wick/error.hpp>
#include <wick/modes.hpp>

#include "storage.hpp"

namespace wick {

namespace {

constexpr size_t kMaxUnreported = 1024;
constexpr int64_t kEveryUpdate = int64_t{1} << 62;  // more than any program has counted
constexpr const char* kNoHostMemory = "the host is out of memory.";
constexpr std::string_view kNeverComputed = "a tensor was never computed, after this error: ";

// The PendingErrors that covers just one failure or check.
PendingErrors pending_for(int64_t thread, int64_t number) {
  return {uint64_t{1} << static_cast<uint64_t>(thread) % 64, number, number};
}

}  // namespace

Failure Failure::from(const std::exception_ptr& error) try {
  std::rethrow_exception(error);
} catch (const IndexError& known) {
  return {Type::index, known.what()};
} catch (const ValueError& known) {
  return {Type::value, known.what()};
} catch (const OutOfMemoryError& known) {
  return {Type::out_of_memory, known.what()};
} catch (const std::bad_alloc&) {
  return {Type::out_of_memory, kNoHostMemory};
} catch (const std::exception& other) {
  return {Type::device, other.what()};
}

void Failure::raise() const {
  if (type == Type::index) throw IndexError(message);
  if (type == Type::value) throw ValueError(message);
  if (type == Type::out_of_memory) throw OutOfMemoryError(message);
  throw DeviceError(message);
}

void Failure::print_as_unread() const {
  std::fprintf(stderr, "wick: the program never saw this error: %s\n", message.c_str());
}

int64_t thread_number() {
  static std::atomic<int64_t> threads = 0;
  if (detail::modes.thread == 0) detail::modes.thread = ++threads;
  return detail::modes.thread;
}

// One failure may cause thousands of later instructions to be skipped, and each skip is logged.
// Entries with the same thread and message are merged into one, whose range of numbers grows. Once
// the log is full, a failure is merged into its thread's latest entry whatever its message.
void FailureLog::insert(const Entry& entry, bool may_merge) {
  const bool is_full = unreported_.size() == kMaxUnreported;
  const auto earlier = std::find_if(unreported_.rbegin(), unreported_.rend(), [&](const Entry& x) {
    return x.thread == entry.thread &&
           (is_full || (may_merge && x.failure.message == entry.failure.message));
  });
  if (earlier != unreported_.rend()) {
    earlier->numbers |= entry.numbers;
    return;
  }
  if (is_full) unreported_.erase(unreported_.begin());
  unreported_.push_back(entry);
  has_unreported_ = true;
}

// The log has no list of unchecked storages, so `report` cannot clear their states. Instead a
// storage's state is updated lazily here, whenever it is inspected. Its pending errors are cleared
// once every check in their range has finished, and every failure in their range has been thrown.
ErrorState& FailureLog::refreshed_state(Storage& storage) {
  ErrorState& state = storage.error_state();
  if (storage.take_abandoned()) {
    state.error = {Failure::Type::out_of_memory, std::string(kNeverComputed).append(kNoHostMemory)};
    state.skipped_updates = kEveryUpdate;  // it may be an optimizer's new state
  }
  const bool has_open_check = open_checks_ > 0 && oldest_open_ <= state.pending.newest;
  const auto is_covered = [&](const Entry& entry) { return entry.numbers.overlaps(state.pending); };
  if (!has_open_check && std::ranges::none_of(unreported_, is_covered)) state.pending = {};
  storage.set_marked(state.error || state.pending || state.skipped_updates > 0);
  return state;
}

std::optional<Failure> FailureLog::failure_of(Storage& storage, PendingErrors& pending) {
  if (!storage.is_marked()) return std::nullopt;
  const std::lock_guard lock(mutex_);
  const ErrorState& state = refreshed_state(storage);
  pending |= state.pending;
  for (const Entry& entry : unreported_) {
    if (entry.numbers.overlaps(state.pending)) return entry.failure;
  }
  return state.error;
}

PendingErrors FailureLog::add(const Failure& failure) {
  const std::lock_guard lock(mutex_);
  const PendingErrors numbers = pending_for(thread_number(), ++last_number_);
  insert({thread_number(), numbers, failure}, /*may_merge=*/true);
  return numbers;
}

// Overwriting a whole storage clears its earlier errors. A partial write can only add to them.
void FailureLog::note_written(Storage& storage, PendingErrors pending, bool is_whole) {
  if (!pending && !storage.is_marked()) return;
  const std::lock_guard lock(mutex_);
  ErrorState& state = refreshed_state(storage);
  if (is_whole) {
    state.error.reset();
    state.pending = {};
  }
  state.pending |= pending;
  refreshed_state(storage);
}

void FailureLog::note_lost(Storage& storage, PendingErrors pending, const Failure& cause) {
  const std::lock_guard lock(mutex_);
  ErrorState& state = storage.error_state();
  state.pending |= pending;
  state.error = cause;
  if (!cause.message.starts_with(kNeverComputed)) state.error->message.insert(0, kNeverComputed);
  storage.set_marked(true);
}

void FailureLog::note_withheld(Storage& storage, const Failure& reason) {
  const std::lock_guard lock(mutex_);
  storage.error_state().error = reason;
  storage.set_marked(true);
}

void FailureLog::note_skipped_update(Storage& storage) {
  const std::lock_guard lock(mutex_);
  ++storage.error_state().skipped_updates;
  storage.set_marked(true);
}

int64_t FailureLog::take_skipped_updates(Storage& storage) {
  if (!storage.is_marked()) return 0;
  const std::lock_guard lock(mutex_);
  return std::exchange(refreshed_state(storage).skipped_updates, 0);
}

PendingErrors FailureLog::open_check() {
  const std::lock_guard lock(mutex_);
  ++last_number_;
  if (open_checks_++ == 0) oldest_open_ = last_number_;
  return pending_for(thread_number(), last_number_);
}

void FailureLog::close_check(int64_t number, int64_t thread, const std::optional<Failure>& fault) {
  const std::lock_guard lock(mutex_);
  if (fault) insert({thread, pending_for(thread, number), *fault}, /*may_merge=*/false);
  --open_checks_;
}

// Two kinds of entry must be reported: this thread's own, and those that `storage` may depend on.
// All of them leave the log, and the oldest is thrown, since it usually caused the others. If there
// is no such entry, reading a lost storage still throws, because the storage has no values.
void FailureLog::report(Storage* storage) {
  const bool is_marked = storage != nullptr && storage->is_marked();
  if (!is_marked && !has_unreported_) return;
  const std::lock_guard lock(mutex_);
  const ErrorState state = is_marked ? refreshed_state(*storage) : ErrorState();
  const auto is_due = [&](const Entry& entry) {
    return entry.thread == thread_number() || entry.numbers.overlaps(state.pending);
  };
  const auto first = std::ranges::find_if(unreported_, is_due);
  const std::optional<Failure> failure = first != unreported_.end() ? first->failure : state.error;
  std::erase_if(unreported_, is_due);
  has_unreported_ = !unreported_.empty();
  if (failure) failure->raise();
}

std::vector<Failure> FailureLog::take_unreported() {
  if (!has_unreported_) return {};
  const std::lock_guard lock(mutex_);
  std::vector<Failure> failures;
  failures.reserve(unreported_.size());
  std::set<int64_t> threads;
  for (Entry& entry : unreported_) {
    if (threads.insert(entry.thread).second) failures.push_back(std::move(entry.failure));
  }
  unreported_.clear();
  has_unreported_ = false;
  return failures;
}

}  // namespace wick
