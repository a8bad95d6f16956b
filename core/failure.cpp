// Keeping the log of failures, and the conditions of storages. failure.hpp has the idea.
#include "failure.hpp"

#include <cstdio>
#include <utility>
#include <wick/error.hpp>
#include <wick/modes.hpp>

#include "storage.hpp"

namespace wick {

namespace {

constexpr size_t kMostUnreported = 1024;  // threads that failed and never looked
constexpr std::string_view kNeverComputed = "a tensor was never computed, after this error: ";

uint64_t bit_of(int64_t thread) { return uint64_t{1} << static_cast<uint64_t>(thread) % 64; }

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
  return {Type::out_of_memory, "the host is out of memory."};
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

bool FailureLog::Entry::is_covered_by(const Doubt& doubt) const {
  return (doubt.threads & bit_of(thread)) != 0 && number <= doubt.newest;
}

void FailureLog::insert(const Entry& entry) {
  const auto first = std::ranges::find(unreported_, entry.thread, &Entry::thread);
  if (first != unreported_.end()) {
    first->number = std::min(first->number, entry.number);  // so that it stands for both
    return;
  }
  if (unreported_.size() == kMostUnreported) unreported_.erase(unreported_.begin());
  unreported_.push_back(entry);
  has_unreported_ = true;
}

// A report does not go round to clear the storages that were in doubt. Each is cleared here, when
// it is next looked at and all the checks and failures that its doubt covers are over.
const Condition& FailureLog::refreshed_condition(Storage& storage) {
  Condition& condition = storage.condition();
  const bool awaits_verdict = open_checks_ > 0 && oldest_open_ <= condition.doubt.newest;
  const auto is_covered = [&](const Entry& entry) { return entry.is_covered_by(condition.doubt); };
  if (!awaits_verdict && std::ranges::none_of(unreported_, is_covered)) condition.doubt = {};
  storage.set_marked(condition.loss || condition.doubt || condition.skipped_steps > 0);
  return condition;
}

std::optional<Failure> FailureLog::obstacle(Storage& storage, Doubt& doubt) {
  if (!storage.is_marked()) return std::nullopt;
  const std::lock_guard lock(mutex_);
  const Condition& condition = refreshed_condition(storage);
  doubt |= condition.doubt;
  for (const Entry& entry : unreported_) {
    if (entry.is_covered_by(condition.doubt)) return entry.failure;
  }
  return condition.loss;
}

Doubt FailureLog::add(const Failure& failure) {
  const std::lock_guard lock(mutex_);
  insert({thread_number(), ++last_number_, failure});
  return {bit_of(thread_number()), last_number_};
}

void FailureLog::note_written(Storage& storage, Doubt doubt, bool is_whole) {
  if (!doubt && !storage.is_marked()) return;
  const std::lock_guard lock(mutex_);
  Condition& condition = storage.condition();
  if (is_whole) {
    condition.loss.reset();
    condition.doubt = {};
  }
  condition.doubt |= doubt;
  refreshed_condition(storage);
}

void FailureLog::note_lost(Storage& storage, Doubt doubt, const Failure& cause) {
  const std::lock_guard lock(mutex_);
  Condition& condition = storage.condition();
  condition.doubt |= doubt;
  condition.loss = cause;
  if (!cause.message.starts_with(kNeverComputed)) condition.loss->message.insert(0, kNeverComputed);
  storage.set_marked(true);
}

void FailureLog::note_skipped_step(Storage& storage) {
  const std::lock_guard lock(mutex_);
  ++storage.condition().skipped_steps;
  storage.set_marked(true);
}

Damage FailureLog::take_damage(Storage& storage) {
  if (!storage.is_marked()) return {};
  const std::lock_guard lock(mutex_);
  Condition& condition = storage.condition();
  return {condition.loss.has_value(), std::exchange(condition.skipped_steps, 0)};
}

Doubt FailureLog::open_check() {
  const std::lock_guard lock(mutex_);
  ++last_number_;
  if (open_checks_++ == 0) oldest_open_ = last_number_;
  return {bit_of(thread_number()), last_number_};
}

void FailureLog::close_check(Doubt check, int64_t thread, const std::optional<Failure>& fault) {
  const std::lock_guard lock(mutex_);
  if (fault) insert({thread, check.newest, *fault});
  --open_checks_;
}

void FailureLog::report(Storage* storage) {
  const bool is_marked = storage != nullptr && storage->is_marked();
  if (!is_marked && !has_unreported_) return;
  const std::lock_guard lock(mutex_);
  const Condition condition = is_marked ? refreshed_condition(*storage) : Condition();
  const auto is_due = [&](const Entry& entry) {
    return entry.thread == thread_number() || entry.is_covered_by(condition.doubt);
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
  for (Entry& entry : unreported_) failures.push_back(std::move(entry.failure));
  unreported_.clear();
  has_unreported_ = false;
  return failures;
}

}  // namespace wick
