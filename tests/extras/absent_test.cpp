// An extra that is left out says so. Meson runs the cases that are tagged with its name.
#include "scratch.hpp"
#include "testing.hpp"

TEST_CASE("without tables, reading or writing one says so", "[.no_tables]") {
  const Scratch scratch;
  const Mentions advice("without tables", "libcsv", "-Dtables=enabled");
  CHECK_THROWS_WITH(data::load_csv(scratch.write("a.csv", "a,b\n1,2\n")), advice);
  CHECK_THROWS_WITH(data::save_csv(scratch.path("a.csv"), {{"x", ones({2})}}), advice);
  CHECK_THROWS_WITH(data::confusion_matrix(arange(2), arange(2), {"a", "b"}), advice);
  CHECK_THROWS_WITH(data::Encoder().state_dict(), advice);
  CHECK(scratch.read("a.csv") == "a,b\n1,2\n");
}

TEST_CASE("without images, reading or writing one says so", "[.no_images]") {
  const Scratch scratch;
  const Mentions advice("without images", "-Dimages=enabled");
  CHECK_THROWS_WITH(data::save_image(scratch.path("a.png"), ones({4, 4})), advice);
  CHECK_THROWS_WITH(data::load_image(scratch.write("a.png", "\x89PNG\r\n\x1a\n")), advice);
}

TEST_CASE("without plots, making a curve says so", "[.no_plots]") {
  CHECK_THROWS_WITH(data::Curve("loss"), Mentions("without plots", "-Dplots=enabled"));
}

TEST_CASE("without archives, loading shards says so", "[.no_archives]") {
  CHECK_THROWS_WITH(load_sharded_safetensors("index.json"),
                    Mentions("without archives", "-Darchives=enabled"));
}

TEST_CASE("without .npz, reading or writing one says so", "[.no_npz]") {
  const Scratch scratch;
  const Mentions advice("without .npz", "libzip", "-Dnpz=enabled");
  CHECK_THROWS_WITH(save_npz(scratch.path("a.npz"), {{"x", ones({2})}}), advice);
  CHECK_THROWS_WITH(load_npz(scratch.path("a.npz")), advice);
}

TEST_CASE("without remote devices, naming one says so", "[.no_remote]") {
  CHECK_THROWS_WITH(Device::parse("remote:127.0.0.1:1"),
                    Mentions("without remote devices", "-Dremote=enabled"));
}

TEST_CASE("without MPI, a program is one rank", "[.no_distributed]") {
  CHECK(distributed::world_size() == 1);
}

TEST_CASE("without export_c, calling it says so", "[.no_export]") {
  const Scratch scratch;
  CHECK_THROWS_WITH(export_c(
                        scratch.path("a.c"), [](const Tensor& x) { return x; }, ones({2})),
                    Mentions("without export_c", "-Dexport=enabled"));
}
