// Faults: the records in which kernels report bad values, and whose work each one is about.
//
// With one record for the whole GPU, whichever thread waited next would get the error, and the
// thread that caused it would read its spoilt result as if all were well. So each thread's kernels
// have a record of their own. It is open from that thread's first check until the next wait by any
// thread, and what is computed meanwhile from the checked values is in doubt (core/failure.hpp).
#pragma once

#include <array>

#include "backend.hpp"
#include "kernels/shared.hpp"

namespace wick::cuda {

// The Gpu's lock guards it.
class Faults {
 public:
  static constexpr size_t kRecords = 64;  // threads whose numbers differ by this much take turns

  Faults() = default;
  explicit Faults(FaultRecord* records) : records_(records) {}  // kRecords, that kernels can reach

  FaultRecord* record() const { return &records_[index()]; }  // this thread's
  bool any_is_open() const { return open_ > 0; }
  bool is_free_for(const FailureLog& log) const;  // if not, the caller must wait first

  Doubt open(const std::shared_ptr<FailureLog>& log);
  void close_all();  // the stream must be idle

 private:
  struct Check {
    std::shared_ptr<FailureLog> log;  // null while the record is not in use
    int64_t thread = 0;
    Doubt doubt;
  };

  static size_t index() { return static_cast<size_t>(thread_number()) % kRecords; }

  FaultRecord* records_ = nullptr;
  std::array<Check, kRecords> checks_;
  int open_ = 0;
};

}  // namespace wick::cuda
