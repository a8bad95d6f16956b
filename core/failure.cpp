// Keeping the log of failures, and the conditions of storages. failure.hpp has the idea.
//
// The life of one failure, say a bad label under `compile`:
//
//   add            The failure gets a number, say 7, and an entry in the log.
//   note_lost      The loss was not computed. Its storage keeps the error.
//   failure_of     Each later instruction asks about its inputs, finds the error, and is skipped.
//   note_written   A weight whose update was skipped is unchecked: its PendingErrors cover 7.
//   report         The program reads something. The entry leaves the log, and is thrown.
//
// After that the weight's PendingErrors covers no entry, so the weight can be used again.
#include "failure.hpp"

#include <cstdio>
#include <set>
#include <utility>
#include <wick/error.hpp>
#include <wick/modes.hpp>

#include "storage.hpp"

namespace wick {

namespace {

constexpr size_t kMostUnreported = 1024;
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

// One failure may have thousands of later instructions skipped, each of which is logged. Those with
// the same thread and message are merged into one entry, whose range of numbers grows. Once the log
// is full, a failure is merged into its thread's latest entry whatever its message.
void FailureLog::insert(const Entry& entry, bool may_merge) {
  const bool is_full = unreported_.size() == kMostUnreported;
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

// The log has no list of the storages that are unchecked, so `report` cannot clear them. Instead
// each is brought up to date here, whenever it is looked at. Its mark ends once every check that
// it covers has its verdict, and every failure that it covers has been thrown.
Condition& FailureLog::refreshed_condition(Storage& storage) {
  Condition& condition = storage.condition();
  if (storage.take_abandoned()) {
    condition.loss = {Failure::Type::out_of_memory,
                      std::string(kNeverComputed).append(kNoHostMemory)};
  }
  const bool awaits_verdict = open_checks_ > 0 && oldest_open_ <= condition.pending.newest;
  const auto is_covered = [&](const Entry& entry) {
    return entry.numbers.meets(condition.pending);
  };
  if (!awaits_verdict && std::ranges::none_of(unreported_, is_covered)) condition.pending = {};
  storage.set_marked(condition.loss || condition.pending || condition.skipped_steps > 0);
  return condition;
}

std::optional<Failure> FailureLog::failure_of(Storage& storage, PendingErrors& pending) {
  if (!storage.is_marked()) return std::nullopt;
  const std::lock_guard lock(mutex_);
  const Condition& condition = refreshed_condition(storage);
  pending |= condition.pending;
  for (const Entry& entry : unreported_) {
    if (entry.numbers.meets(condition.pending)) return entry.failure;
  }
  return condition.loss;
}

PendingErrors FailureLog::add(const Failure& failure) {
  const std::lock_guard lock(mutex_);
  const PendingErrors numbers = pending_for(thread_number(), ++last_number_);
  insert({thread_number(), numbers, failure}, /*may_merge=*/true);
  return numbers;
}

// New values in all of a storage make its past irrelevant. A write to a part only adds to it.
void FailureLog::note_written(Storage& storage, PendingErrors pending, bool is_whole) {
  if (!pending && !storage.is_marked()) return;
  const std::lock_guard lock(mutex_);
  Condition& condition = refreshed_condition(storage);
  if (is_whole) {
    condition.loss.reset();
    condition.is_withheld = false;
    condition.pending = {};
  }
  condition.pending |= pending;
  refreshed_condition(storage);
}

void FailureLog::note_lost(Storage& storage, PendingErrors pending, const Failure& cause) {
  const std::lock_guard lock(mutex_);
  Condition& condition = storage.condition();
  condition.pending |= pending;
  condition.loss = cause;
  condition.is_withheld = false;
  if (!cause.message.starts_with(kNeverComputed)) condition.loss->message.insert(0, kNeverComputed);
  storage.set_marked(true);
}

void FailureLog::note_withheld(Storage& storage, const Failure& reason) {
  const std::lock_guard lock(mutex_);
  storage.condition().loss = reason;
  storage.condition().is_withheld = true;
  storage.set_marked(true);
}

void FailureLog::note_skipped_step(Storage& storage) {
  const std::lock_guard lock(mutex_);
  ++storage.condition().skipped_steps;
  storage.set_marked(true);
}

SkippedUpdates FailureLog::take_skipped_updates(Storage& storage) {
  if (!storage.is_marked()) return {};
  const std::lock_guard lock(mutex_);
  Condition& condition = refreshed_condition(storage);
  return {condition.loss && !condition.is_withheld, std::exchange(condition.skipped_steps, 0)};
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

// Two kinds of entry are due: this thread's own, and those that `storage` may depend on. All of
// them leave the log, and the oldest is thrown, since the others usually follow from it. With none
// due, a lost storage still throws, because it has no values to give.
void FailureLog::report(Storage* storage) {
  const bool is_marked = storage != nullptr && storage->is_marked();
  if (!is_marked && !has_unreported_) return;
  const std::lock_guard lock(mutex_);
  const Condition condition = is_marked ? refreshed_condition(*storage) : Condition();
  const auto is_due = [&](const Entry& entry) {
    return entry.thread == thread_number() || entry.numbers.meets(condition.pending);
  };
  const auto first = std::ranges::find_if(unreported_, is_due);
  const std::optional<Failure> failure =
      first != unreported_.end() ? first->failure : condition.loss;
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
