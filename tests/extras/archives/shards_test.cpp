// Sharded safetensors: the shards load as one, and a bad index is refused.
#include "scratch.hpp"
#include "testing.hpp"

using namespace std::literals;
namespace fs = std::filesystem;

TEST_CASE("shards load as one, and their index can name only files beside it") {
  const Scratch scratch;
  fs::create_directory(scratch.path("model"));
  save_safetensors(scratch.path("model/1"), {{"a", tensor(1)}, {"b", tensor(2)}});
  save_safetensors(scratch.path("blob"), {{"c", tensor(3)}});
#ifdef _WIN32  // where GCC's library cannot make a link
  fs::copy_file(scratch.path("blob"), scratch.path("model/2"));
#else
  fs::create_symlink("../blob", scratch.path("model/2"));  // as in Hugging Face's cache
#endif
  const auto load = [&](const std::string& map) {
    return load_sharded_safetensors(
        scratch.write("model/m.index.json",
                      R"({"metadata": {"total_size": 24, "a": [{}]}, "weight_map": )" + map));
  };
  const StateDict all = load(R"({"c": "2", "a": "1", "b": "1"}})");
  CHECK(all.size() == 3);
  CHECK_THAT(stack({all["a"], all["b"], all["c"]}), Equals({1, 2, 3}));
  CHECK_THROWS_WITH(load_safetensors(scratch.path("model/m.index.json")), Mentions("load_sharded"));

  for (const std::string& name :
       {"../blob"s, "..\\\\blob"s, scratch.path("blob"), ".."s, ""s, "2\\u0000"s}) {
    CHECK_THROWS_WITH(load(R"({"c": ")" + name + "\"}}"), Mentions("beside the index"));
  }
#ifdef _WIN32
  CHECK_THROWS_WITH(load(R"({"c": "C:blob"}})"), Mentions("beside the index"));
#endif
  CHECK_THROWS_WITH(load(R"({"c": {"file": "2"}}})"), Mentions("beside the index"));
  CHECK_THROWS_WITH(load(R"({"a": "1", "c": "3"}})"), Mentions("3: cannot open"));
  CHECK_THROWS_WITH(load(R"({"c": "1"}})"), Mentions("\"c\"", "no such tensor"));
  CHECK_THROWS_WITH(load(R"({"c": "2", "a)"), Mentions("m.index.json", "cut off"));
  CHECK_THROWS_WITH(load("{}}"), Mentions("no weight_map"));
  CHECK_THROWS_WITH(load("{}, \"x\":" + std::string(100, '[')), Mentions("too deeply"));
  fs::copy_file(scratch.path("model/1"), scratch.path("model/3"));
  CHECK_THROWS_WITH(load(R"({"a": "1", "b": "3"}})"), Mentions("two of its shards"));
}
