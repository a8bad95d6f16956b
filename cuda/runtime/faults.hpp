// Faults: the records in which kernels report bad values, and which thread each record belongs to.
//
// With one record for the whole GPU, whichever host thread waited next would get the error, and the
// thread that caused it would read a wrong result as if all were well. So each launch that checks
// values, of an instruction or of a whole plan, gets its own record. The check stays open until the
// next wait by any thread. Until then, every tensor computed from the checked values is marked as
// unchecked (core/failure.hpp).
#pragma once

#include <vector>

#include "backend.hpp"
#include "kernels/shared.hpp"

namespace wick::cuda {

// Guarded by the Gpu's lock.
class Faults {
 public:
  static constexpr size_t kRecords = 4096;  // a host that is this many checks ahead has to wait

  Faults() = default;
  explicit Faults(FaultRecord* records) : records_(records) {}  // kRecords, in pinned memory

  bool any_is_open() const { return !checks_.empty(); }
  bool is_full() const { return checks_.size() == kRecords; }

  PendingErrors open(const std::shared_ptr<FailureLog>& log);
  FaultRecord* record() const { return records_ + (any_is_open() ? checks_.size() - 1 : 0); }
  void close_all();  // the stream must be idle

 private:
  struct Check {
    std::shared_ptr<FailureLog> log;  // on a server, that of one client
    int64_t thread;
    int64_t number;
  };

  FaultRecord* records_ = nullptr;
  std::vector<Check> checks_;  // check i has record i
};

}  // namespace wick::cuda
