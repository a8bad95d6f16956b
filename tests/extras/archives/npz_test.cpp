// .npz: what is saved comes back, and an archive that is broken or a bomb is refused.
#include <sys/resource.h>

#include <csignal>

#include "scratch.hpp"
#include "testing.hpp"

TEST_CASE("an archive gives its arrays back in order, stored or deflated") {
  const auto save = GENERATE(&save_npz, &save_npz_compressed);
  const Scratch scratch;
  const std::string path = scratch.path("a.npz");
  const StateDict saved{{"größe", arange(6).view({2, 3}).transpose()},
                        {"a/b.npy", tensor(true)},
                        {"none", ones({0, 2})}};
  save(path, saved);
  CHECK(std::ranges::equal(load_npz(path), saved, [](const auto& a, const auto& b) {
    return a.first == b.first && a.second.dtype() == b.second.dtype() && equal(a.second, b.second);
  }));
  CHECK(load_npz(path, Device::cpu(), {.only = {"none"}}).size() == 1);
  CHECK_THROWS_WITH(load_npz(path, Device::cpu(), {.only = {"x"}}),
                    Mentions("no array named \"x\""));
  CHECK_THROWS_AS(save(path, {{"x", ones({1}).to(DType::bfloat16)}}), DTypeError);
  CHECK_THROWS_AS(save(path, {{"\xff", ones({1})}}), ValueError);
  CHECK(load_npz(path).size() == 3);
  save(path, {});
  CHECK(load_npz(path).empty());
  CHECK(scratch.files() == 1);
}

TEST_CASE("an array of several pieces goes through an archive whole") {
  const DeviceGuard guard(Device::cpu());
  const Scratch scratch;
  const Tensor large = arange(600'000);
  save_npz(scratch.path("a"), {{"x", large}});
  CHECK(equal(load_npz(scratch.path("a"))["x"], large));
}

TEST_CASE("an archive that is cut off, damaged or too large is refused, with the cause") {
  const Scratch scratch;
  const std::string path = scratch.path("a.npz");
  const auto load = [&](const std::string& bytes) {
    return load_npz(scratch.write("a.npz", bytes));
  };
  save_npz(path, {{"x", ones({3})}});
  const std::string stored = scratch.read("a.npz");
  for (size_t length = 1; length < stored.size(); ++length) {
    CHECK_THROWS_WITH(load(stored.substr(0, length)), Mentions(path, "cut off"));
  }
  const auto changed = [](std::string bytes, const std::string& from, const std::string& to) {
    return bytes.replace(bytes.find(from), to.size(), to);
  };
  CHECK_THROWS_WITH(load(changed(stored, "\x80\x3f", "\x81")), Mentions("x.npy", "CRC"));
  CHECK_THROWS_WITH(load(changed(stored, "(3,)", "(9,)")), Mentions("x.npy", "cut off"));
  CHECK_THROWS_WITH(load(changed(stored, "(3,)", "(2,)")), Mentions("x.npy", "more data"));
  CHECK_THROWS_WITH(load("\x93NUMPY.."), Mentions("not a .npz file"));

  // In the directory, a member's unpacked size is the four bytes at 24.
  save_npz_compressed(path, {{"x", randn({300'000}, {.device = Device::cpu()})}});
  std::string bomb = scratch.read("a.npz");
  CHECK_THROWS_WITH(load_npz(path, Device::cpu(), {.max_bytes = 1'200'000}),
                    Mentions("unpack to 1200128"));
  const size_t high_byte = bomb.rfind("PK\1\2") + 27;
  bomb[high_byte] = 0x40;
  CHECK_THROWS_WITH(load(bomb), Mentions(path, "the limit is 1073741824", "max_bytes"));
  bomb[high_byte] = 0x7f;
  CHECK_THROWS_WITH(load(bomb), Mentions(path, "cannot hold"));
}

TEST_CASE("a save of an archive that fails midway leaves the old file whole") {
  const Scratch scratch;
  const std::string path = scratch.write("a.npz", "old");
  const Tensor x = ones({10'000}, {.device = Device::cpu()});
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{.rlim_cur = 1000, .rlim_max = before.rlim_max};  // stands in for a full disk
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  std::string error;
  try {
    save_npz(path, {{"x", x}});
  } catch (const FileError& thrown) {
    error = thrown.what();
  }
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);
  CHECK_THAT(error, Mentions(path, "too large"));
  CHECK(scratch.read("a.npz") == "old");
  CHECK(scratch.files() == 1);
}

TEST_CASE("an archive keeps its metadata, and its bytes do not depend on the time zone") {
  const Scratch scratch;
  StateDict state;
  if (GENERATE(false, true)) state.set("x", ones({2}));
  state.metadata = {{"feature.0", "größe \"cm\"\n"}, {"", "PK\5\6"}};
  const auto bytes_in = [&](const char* zone) {
    setenv("TZ", zone, 1);
    tzset();
    save_npz(scratch.path("a.npz"), state);
    unsetenv("TZ");
    tzset();
    return scratch.read("a.npz");
  };
  CHECK((bytes_in("AAA11") == bytes_in("BBB-13")));
  CHECK(load_npz(scratch.path("a.npz")).metadata == state.metadata);

  state.metadata["long"] = std::string(70'000, 'a');
  CHECK_THROWS_WITH(save_npz(scratch.path("a.npz"), state), Mentions("metadata", "safetensors"));
}
