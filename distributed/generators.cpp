// Random numbers, of which the ranks need two kinds.
//
// Dropout must differ, or every share would lose the same units: each rank has its own generator,
// and a checkpoint keeps them all. The shuffle must not, or shares would overlap: its seed comes
// from rank 0. Rank 0's generator is never reseeded, so it draws what a lone process would.
#include <limits>
#include <wick/data_parallel.hpp>

#include "check.hpp"
#include "group.hpp"
#include "philox.hpp"

namespace wick::distributed {
namespace {

// [world_size, 2]: each rank's seed and offset. The casts keep all their bits.
Tensor gather_generators() {
  const auto [seed, offset] = get_rng_state();
  const std::vector<int64_t> mine = {static_cast<int64_t>(seed), static_cast<int64_t>(offset)};
  return all_gather(from_vector(mine, {2}, {.device = Device::cpu()}));
}

RandomState generator_of(const Tensor& generators, int64_t rank) {
  return {static_cast<uint64_t>(generators.get<int64_t>({rank, 0})),
          static_cast<uint64_t>(generators.get<int64_t>({rank, 1}))};
}

// Does `work` on rank 0 while the others wait. If it fails, they all throw.
void on_rank_zero(const std::string& call, const std::function<void()>& work) {
  std::string failure;
  try {
    if (rank() == 0) work();
  } catch (const FileError& error) {
    failure = error.what();
  }
  roll_call(call);
  failure = broadcast_text(failure, 0);
  if (!failure.empty()) throw FileError(failure);
}

template <class Part>
std::vector<data::Checkpoint::Part> with_ranks(std::vector<data::Checkpoint::Part> parts,
                                               Part& part) {
  parts.emplace_back("ranks", part);
  return parts;
}

}  // namespace

void separate_generators() {
  const Tensor generators = gather_generators();
  const auto [seed, offset] = get_rng_state();
  for (int lower = 0; lower < rank(); ++lower) {
    if (generator_of(generators, lower).seed != seed) continue;
    // A block from the far end of the old sequence, which no draw will reach, is the new seed.
    return set_rng_state({philox::block(seed, ~static_cast<uint64_t>(rank())).wide(0), offset});
  }
}

data::BatchOptions share(data::BatchOptions options) {
  options.rank = rank();
  options.world_size = world_size();
  if (!options.shuffle || options.seed) return options;

  // A resumed pass has its order already, and the unbroken run drew nothing at this point.
  std::vector<int64_t> seed = {0};
  if (rank() == 0 && (options.position == nullptr || options.position->row == 0)) {
    constexpr int64_t kSeeds = std::numeric_limits<int64_t>::max();
    seed[0] = randint(0, kSeeds, {}, {.device = Device::cpu()}).item<int64_t>();
  }
  sum_on_host("share", seed);
  options.seed = seed[0];
  return options;
}

struct Checkpoint::Generators {
  StateDict state_dict() const { return {{"random", states}}; }
  void check_state_dict(const StateDict& state) const {
    const Tensor& saved = state["random"];
    if (saved.dtype() != DType::int64 || saved.dim() != 2 || saved.size(1) != 2) {
      fail<ValueError>("'random' is {}{}, not int64[ranks, 2].", saved.dtype(), saved.shape());
    }
  }
  void load_state_dict(const StateDict& state) { states = state["random"]; }

  Tensor states;
};

Checkpoint::Checkpoint(std::string path, std::vector<data::Checkpoint::Part> parts)
    : generators_(std::make_shared<Generators>()),
      file_(std::move(path), with_ranks(std::move(parts), *generators_)) {}

void Checkpoint::save() const {
  generators_->states = gather_generators();
  on_rank_zero("Checkpoint::save", [this] { file_.save(); });
}

bool Checkpoint::resume() const {
  std::vector<int64_t> found = {0};
  on_rank_zero("Checkpoint::resume", [&] { found[0] = file_.resume() ? 1 : 0; });
  sum_on_host("Checkpoint::resume", found);
  if (found[0] == 0) return false;

  if (rank() != 0) file_.load();
  // That gave everyone rank 0's generator. Those that were there to save their own take it back.
  const Tensor& saved = generators_->states;
  if (rank() < saved.size(0)) set_rng_state(generator_of(saved, rank()));
  separate_generators();
  return true;
}

}  // namespace wick::distributed
