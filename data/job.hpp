// Job: the other processes that train the same model, as far as this folder has to know them.
//
// Several copies of one program would each write the checkpoint, draw a progress bar, and shuffle
// and split the rows their own way. So all of those ask the job first. As written here it is one
// process alone, and `distributed::init` puts the ranks of mpirun in its place
// (distributed/job.cpp).
#pragma once

#include <functional>
#include <wick/random.hpp>
#include <wick/state_dict.hpp>

namespace wick::data {

class Job {
 public:
  virtual ~Job() = default;

  virtual int size() const { return 1; }
  virtual bool is_leader() const { return true; }

  // Every process must call the rest, in the same order. `call` says what it is doing, for the
  // error if another is doing something else.

  virtual void require_agreement(const std::string& /*call*/) const {}

  // Only the leader does the work, but all get its answer, or its FileError.
  virtual bool on_leader(const std::string& /*call*/, const std::function<bool()>& work) const {
    return work();
  }

  virtual RandomState leaders_generator(const std::string& /*call*/) const {
    return get_rng_state();
  }

  // int64[size, 2]: each process's seed and offset. One alone has none to add to a checkpoint.
  virtual Tensor gather_generators(const std::string& /*call*/) const { return {}; }

  // After all have loaded the leader's generator, each takes back its own, or else gets a new one.
  // One alone only sets them aside, since it may be about to join a job.
  virtual void restore_generators(const std::string& /*call*/, const Tensor& gathered) const {
    generators_set_aside() = gathered;
  }
  static Tensor& generators_set_aside();

  static const Job& current();
  static void set_current(const Job& job);  // which must never be destroyed
};

}  // namespace wick::data
