// Job: the processes, called ranks, that run one program to train one model.
//
// Left alone, each rank would write the checkpoint, draw a progress bar, and shuffle and split the
// rows in its own way. So checkpoints, progress bars and datasets go through this interface. As
// written here it is a job of one process. To run as several, derive from it and call `join`, as
// extras/distributed/job.cpp does for the ranks that mpirun starts.
//
// The ranks need two kinds of random numbers. Dropout must differ, or every share of a batch would
// lose the same units: so each rank has its own generator, and a checkpoint keeps them all. A
// shuffle or a split must not differ, or shares would overlap: so it uses rank 0's generator.
#pragma once

#include <functional>
#include <wick/random.hpp>

namespace wick::data {

class Job {
 public:
  virtual ~Job() = default;

  static const Job& current();
  static void join(const Job& job);  // makes it current, so it must never be destroyed

  virtual int size() const { return 1; }
  virtual int rank() const { return 0; }

  // The rest are collectives: every rank must make the same calls in the same order. `call` says
  // what this rank is doing, and all ranks throw if they do not all say the same.

  virtual void require_agreement(const std::string& /*call*/) const {}

  // Only rank 0 does the work, but every rank gets its answer, or its FileError.
  virtual bool on_rank_zero(const std::string& /*call*/, const std::function<bool()>& work) const {
    return work();
  }

  // The state of each rank's generator, in the order of the ranks.
  virtual std::vector<RandomState> gather_generators(const std::string& /*call*/) const {
    return {get_rng_state()};
  }

  // Reseeds each rank that has the seed of a lower rank, and no other.
  void separate_generators(const std::string& call) const;

  // For a checkpoint that has given every rank the generator of rank 0. Each rank takes its own
  // from `saved`, or gets a new one if the job that saved them had fewer ranks.
  void restore_generators(const std::string& call, const std::vector<RandomState>& saved) const;
};

}  // namespace wick::data
