// Checkpoints: a resumed run is the same run, and a file that does not fit changes nothing.
#include "scratch.hpp"
#include "stored/run.hpp"
#include "testing.hpp"

TEST_CASE("a run resumed after any step ends bit for bit where an unbroken one does") {
  const int stop_after = GENERATE(0, 1, 3, 4, 5, 9);  // an epoch is 4 steps
  CAPTURE(stop_after);
  const Scratch scratch;
  const auto run = [&](const std::string& name, uint64_t seed, int steps) {
    manual_seed(seed);
    Run one(scratch.path(name));
    const bool resumed = one.checkpoint.resume();
    one.train_until(steps);
    one.checkpoint.save();
    return resumed;
  };

  CHECK_FALSE(run("unbroken", 1, 10));
  CHECK_FALSE(run("broken", 1, stop_after));
  CHECK(run("broken", 2, 10));  // another seed: nothing but the file may matter
  CHECK((scratch.read("broken") == scratch.read("unbroken")));
}

TEST_CASE("a checkpoint that does not fit is refused, and changes no part") {
  using Damage = std::function<void(StateDict&)>;
  const auto [damage, cause] = GENERATE(table<Damage, std::string>({
      {[](StateDict& s) { s.set("model.2.bias", ones({4})); }, "2.bias"},
      {[](StateDict& s) { s.erase("random.offset"); }, "offset"},
      {[](StateDict& s) { s.set("position.row", tensor(99)); }, "no row 99"},
      {[](StateDict& s) { s.set("position.epoch", tensor(1).to(DType::int8)); }, "not int64"},
      {[](StateDict& s) { s.set("curve.steps", tensor(-1)); }, "-1 steps"},
      {[](StateDict& s) { s.set("teacher.weight", ones({1})); }, "a part \"teacher\""},
      {[](StateDict& s) { s.metadata["wick_checkpoint_version"] = "2"; }, "version \"2\""},
      {[](StateDict& s) { s.metadata.clear(); }, "not a checkpoint"},
  }));
  const Scratch scratch;
  manual_seed(1);
  Run run(scratch.path("file"));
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
