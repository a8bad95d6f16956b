// The ranks as one job (data/job.hpp): rank 0 writes and reports, and decides the shuffle.
//
// The ranks need two kinds of random numbers. Dropout must differ, or every share would lose the
// same units: so each rank has its own generator, and a checkpoint keeps them all. A shuffle or a
// split must not differ, or shares would overlap: so it is drawn from rank 0's generator.
#include "job.hpp"

#include <utility>

#include "group.hpp"
#include "random.hpp"

namespace wick::distributed {
namespace {

RandomState generator_of(const Tensor& generators, int64_t rank) {
  return {static_cast<uint64_t>(generators.get<int64_t>({rank, 0})),
          static_cast<uint64_t>(generators.get<int64_t>({rank, 1}))};
}

class Ranks final : public data::Job {
 public:
  int size() const override { return world_size(); }
  bool is_leader() const override { return rank() == 0; }

  void require_agreement(const std::string& call) const override { roll_call(call); }

  bool on_leader(const std::string& call, const std::function<bool()>& work) const override {
    roll_call(call);  // before the work, so that a rank which is out of step damages no file
    std::vector<int64_t> answer = {0};
    std::string failure;
    try {
      if (is_leader()) answer[0] = work() ? 1 : 0;
    } catch (const FileError& error) {
      failure = error.what();
    }
    sum_on_host(call, answer);
    failure = broadcast_text(failure, 0);
    if (!failure.empty()) throw FileError(failure);
    return answer[0] != 0;
  }

  RandomState leaders_generator(const std::string& call) const override {
    return generator_of(gather_generators(call), 0);
  }

  // Each rank fills its own row, so the sum has everyone's. The casts keep all the bits.
  Tensor gather_generators(const std::string& call) const override {
    const auto [seed, offset] = get_rng_state();
    std::vector<int64_t> rows(2 * size());
    rows[2 * rank()] = static_cast<int64_t>(seed);
    rows[2 * rank() + 1] = static_cast<int64_t>(offset);
    sum_on_host(call, rows);
    return from_vector(rows, {size(), 2}, {.device = Device::cpu()});
  }

  void restore_generators(const std::string& call, const Tensor& gathered) const override {
    if (gathered.defined() && rank() < gathered.size(0)) {
      set_rng_state(generator_of(gathered, rank()));
    }
    separate_generators(call);
  }
};

}  // namespace

void become_one_job(int my_rank) {
  data::Job::set_current(*new Ranks());

  // A checkpoint that was loaded before now has left every rank with rank 0's generator.
  const Tensor saved = std::exchange(data::Job::generators_set_aside(), Tensor());
  if (saved.defined() && my_rank < saved.size(0) && get_rng_state() == generator_of(saved, 0)) {
    set_rng_state(generator_of(saved, my_rank));
  }
}

void separate_generators(const std::string& call) {
  const Tensor generators = Ranks().gather_generators(call);
  const auto [seed, offset] = get_rng_state();
  for (int lower = 0; lower < rank(); ++lower) {
    if (generator_of(generators, lower).seed == seed) {
      return set_rng_state({seed_for_rank(seed, rank()), offset});
    }
  }
}

}  // namespace wick::distributed
