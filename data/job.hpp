// Job: the processes, called ranks, that run one program to train one model.
//
// Without coordination, every rank would write the checkpoint, draw a progress bar, and shuffle and
// split the rows differently. So checkpoints, progress bars and datasets go through this interface.
// The base class is a job of one process. To run as several, derive from it and call `join`, as
// extras/distributed/mpi_job.cpp does for the ranks that mpirun starts.
//
// The ranks need two kinds of random numbers. Dropout masks must differ between ranks, or every
// share of a batch would drop the same units. So each rank has its own generator, and a checkpoint
// saves them all. Shuffles and splits must be the same on every rank, or the shares would overlap.
// So they use rank 0's generator.
#pragma once

#include <functional>
#include <wick/random.hpp>

namespace wick::data {

class Job {
 public:
  virtual ~Job() = default;

  static const Job& current();
  static void join(const Job& job);  // makes `job` current; it must never be destroyed

  virtual int size() const { return 1; }
  virtual int rank() const { return 0; }

  // The remaining methods are collectives: every rank must make the same calls in the same order.
  // `call` describes what this rank is doing. If the descriptions differ, every rank throws.

  virtual void require_agreement(const std::string& /*call*/) const {}

  // Only rank 0 runs `work`, but every rank gets its result, or the FileError that it threw.
  virtual bool on_rank_zero(const std::string& /*call*/, const std::function<bool()>& work) const {
    return work();
  }

  // The state of each rank's generator, in the order of the ranks.
  virtual std::vector<RandomState> gather_generators(const std::string& /*call*/) const {
    return {get_rng_state()};
  }

  // Reseeds any rank whose seed equals a lower rank's, so that no two draw the same numbers.
  void separate_generators(const std::string& call) const;

  // Call this after a checkpoint has given every rank the generator of rank 0. Each rank takes its
  // generator from `saved`, or is reseeded if the job that saved the checkpoint had fewer ranks.
  void restore_generators(const std::string& call, const std::vector<RandomState>& saved) const;
};

}  // namespace wick::data
