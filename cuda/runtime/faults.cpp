// From a kernel's record to a failure in the log. faults.hpp has the idea.
#include "faults.hpp"

#include <utility>

#include "check.hpp"

namespace wick::cuda {
namespace {

std::optional<Failure> failure_in(const FaultRecord& record) {
  if (record.raised == 0) return std::nullopt;
  const auto number = [&](int i) {
    return record.is_real != 0 ? Scalar(record.reals[i]) : Scalar(record.integers[i]);
  };
  try {
    const ErrorOrigin origin(record.origin);
    throw_fault({static_cast<Opcode>(record.opcode), number(0), number(1), number(2)});
  } catch (const Error&) {
    return Failure::from(std::current_exception());
  }
}

}  // namespace

PendingErrors Faults::open(const std::shared_ptr<FailureLog>& log) {
  checks_.push_back({log, thread_number(), 0});
  const PendingErrors pending = log->open_check();
  checks_.back().number = pending.newest;
  return pending;
}

void Faults::close_all() {
  FaultRecord* record = records_;
  for (const auto& [log, thread, number] : std::exchange(checks_, {})) {
    log->close_check(number, thread, failure_in(std::exchange(*record++, {})));
  }
}

}  // namespace wick::cuda
