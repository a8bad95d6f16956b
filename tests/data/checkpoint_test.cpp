// Checkpoints: a resumed run is the same run, and a file that does not fit changes nothing.
#include "scratch.hpp"
#include "stored/run.hpp"
#include "testing.hpp"

namespace {

// A part of the user's own, in the place of a curve.
struct StepCount {
  explicit StepCount(const char* /*name*/) {}

  void add(const Tensor& /*loss*/) { ++count; }
  int64_t steps() const { return count; }

  StateDict state_dict() const { return {{"steps", tensor(count)}}; }
  void check_state_dict(const StateDict& state) const {
    if (state["steps"].item<int64_t>() < 0) throw ValueError("a negative count of steps");
  }
  void load_state_dict(const StateDict& state) { count = state["steps"].item<int64_t>(); }

  int64_t count = 0;
};

}  // namespace

TEST_CASE("a run resumed after any step ends bit for bit where an unbroken one does") {
  check_resumes<StepCount>(Scratch(), GENERATE(0, 1, 3, 4, 5, 9));  // an epoch is 4 steps
}

TEST_CASE("a checkpoint that does not fit is refused, and changes no part") {
  using Damage = std::function<void(StateDict&)>;
  const auto [damage, cause] = GENERATE(table<Damage, std::string>({
      {[](StateDict& s) { s.set("model.2.bias", ones({4})); }, "2.bias"},
      {[](StateDict& s) { s.erase("random.offset"); }, "offset"},
      {[](StateDict& s) { s.set("position.row", tensor(99)); }, "no row 99"},
      {[](StateDict& s) { s.set("position.epoch", tensor(1).to(DType::int8)); }, "not int64"},
      {[](StateDict& s) { s.set("curve.steps", tensor(-1)); }, "a negative count"},
      {[](StateDict& s) { s.set("teacher.weight", ones({1})); }, "a part \"teacher\""},
      {[](StateDict& s) { s.metadata["wick_checkpoint_version"] = "2"; }, "version \"2\""},
      {[](StateDict& s) { s.metadata.clear(); }, "not a checkpoint"},
  }));
  const Scratch scratch;
  manual_seed(1);
  Run<StepCount> run(scratch.path("file"));
  run.train_until(2);
  run.checkpoint.save();
  StateDict damaged = load_safetensors(scratch.path("file"));
  damage(damaged);

  run.train_until(5);
  run.checkpoint.save();
  const std::string before = scratch.read("file");
  save_safetensors(scratch.path("file"), damaged);
  CHECK_THROWS_WITH(run.checkpoint.resume(), Mentions(cause));
  run.checkpoint.save();
  CHECK((scratch.read("file") == before));
}

TEST_CASE("a checkpoint finds a bad path or a clash of names before the training") {
  const Scratch scratch;
  data::Position position;
  CHECK_THROWS_WITH(data::Checkpoint(scratch.path("absent/file"), {}).resume(),
                    Mentions("cannot save"));
  CHECK_THROWS_WITH(data::Checkpoint("file", {{"random", position}}), Mentions("taken"));
}
