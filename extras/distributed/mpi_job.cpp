// Implements data::Job over the ranks that mpirun started. Checkpoints, datasets and progress bars
// coordinate through it, and data/job.hpp says what each method must do.
#include "group.hpp"
#include "job.hpp"

namespace wick::distributed {
namespace {

class MpiJob final : public data::Job {
 public:
  MpiJob(int rank, int size) : rank_(rank), size_(size) {}

  int size() const override { return size_; }
  int rank() const override { return rank_; }

  void require_agreement(const std::string& call) const override { agree_on(call); }

  bool on_rank_zero(const std::string& call, const std::function<bool()>& work) const override {
    agree_on(call);  // before the work, so that mismatched ranks cannot overwrite a file
    std::vector<int64_t> answer = {0};
    std::string failure;
    try {
      if (rank_ == 0) answer[0] = work() ? 1 : 0;
    } catch (const FileError& error) {
      failure = error.what();
    }
    sum_on_host(call, answer);
    failure = broadcast_text(failure, 0);
    if (!failure.empty()) throw FileError(failure);
    return answer[0] != 0;
  }

  // Each rank fills in its seed and offset and leaves the other entries 0, so the sum holds every
  // rank's state. The casts keep all the bits.
  std::vector<RandomState> gather_generators(const std::string& call) const override {
    const auto [seed, offset] = get_rng_state();
    std::vector<int64_t> numbers(2 * size_);
    numbers[2 * rank_] = static_cast<int64_t>(seed);
    numbers[2 * rank_ + 1] = static_cast<int64_t>(offset);
    sum_on_host(call, numbers);
    std::vector<RandomState> generators(size_);
    for (int r = 0; r < size_; ++r) {
      generators[r] = {static_cast<uint64_t>(numbers[2 * r]),
                       static_cast<uint64_t>(numbers[2 * r + 1])};
    }
    return generators;
  }

 private:
  int rank_;
  int size_;
};

}  // namespace

void join_job(int rank, int size) { data::Job::join(*new MpiJob(rank, size)); }

}  // namespace wick::distributed
