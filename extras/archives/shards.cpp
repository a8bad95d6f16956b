// A model too large for one file, as Hugging Face saves it: several safetensors files, called
// shards, and beside them an index that says which shard has which tensor.
//
//   {"metadata": {...}, "weight_map": {"h.0.bias": "model-00001-of-00002.safetensors", ...}}
//
// The index is untrusted, so it must not be able to name a file outside its folder. A shard may
// still be a symbolic link, as every file in Hugging Face's cache is.
#include <filesystem>
#include <nlohmann/json.hpp>
#include <wick/archives.hpp>
#include <wick/tensor_files.hpp>

#include "file.hpp"
#include "text.hpp"

namespace wick {
namespace {

using namespace data;
using nlohmann::json;
using Shards = std::map<std::string, std::vector<std::string>>;  // each shard's tensor names

constexpr int64_t kMaxIndexBytes = 100'000'000;
constexpr int kMaxDepth = 64;

bool is_plain_name(const std::string& name) {
  const bool has_separator = name.find_first_of(std::string_view("/\\\0", 3)) != name.npos;
  const bool has_drive = path_of(name).has_root_name();  // as "C:x" has on Windows
  return !name.empty() && name != "." && name != ".." && !has_separator && !has_drive;
}

// Collects the names in the parser's callback, so that the JSON document is never built.
Shards read_index(const InputFile& file) {
  using Event = json::parse_event_t;
  const std::string& path = file.path();
  const auto not_an_index = [&](std::string_view why) {
    file.refuse_as_not("an index of shards", why);
  };
  if (file.size() > kMaxIndexBytes) {
    not_an_index(fmt::format("it has {} bytes, and the limit is {}", file.size(), kMaxIndexBytes));
  }

  Shards shards;
  std::string section;
  std::string tensor;
  const auto take = [&](int depth, Event event, const json& value) {
    if (depth > kMaxDepth) refuse(path, "the index is nested too deeply.");
    if (depth == 0 && event == Event::array_start) not_an_index("it is not a JSON object");
    if (event == Event::key) {
      if (depth <= 2) (depth == 1 ? section : tensor) = value.get<std::string>();
      return false;
    }
    if (depth != 2 || section != "weight_map") return true;
    if (!value.is_string() || !is_plain_name(value.get_ref<const std::string&>())) {
      refuse(path, "the shard of {} must be the name of a file beside the index.", quote(tensor));
    }
    shards[value.get<std::string>()].push_back(tensor);
    return true;
  };
  try {
    const json emptied = json::parse(file.read(0, file.size()), take);
  } catch (const json::parse_error& error) {
    if (std::cmp_greater(error.byte, file.size())) refuse(path, "the file is cut off.");
    not_an_index(fmt::format("it is not valid JSON, at its byte {}", error.byte));
  } catch (const json::out_of_range&) {
    refuse(path, "the index holds a number that is out of range.");
  }
  if (shards.empty()) not_an_index("it has no weight_map, or an empty one");
  return shards;
}

}  // namespace

StateDict load_sharded_safetensors(const std::string& index, Device device) try {
  const Shards shards = read_index(InputFile(index));
  const std::filesystem::path folder = path_of(index).parent_path();
  // Open every shard first, so that a missing one is reported before gigabytes are read.
  for (const auto& [shard, names] : shards) const InputFile trial(text_of(folder / path_of(shard)));

  StateDict all;
  for (const auto& [shard, names] : shards) {
    const StateDict part = load_safetensors(text_of(folder / path_of(shard)), device);
    for (const std::string& name : names) {
      if (!part.contains(name)) {
        refuse(index, "it puts {} in {}, which has no such tensor.", quote(name), quote(shard));
      }
    }
    for (const auto& [name, tensor] : part) {
      if (all.contains(name)) refuse(index, "{} is in two of its shards.", quote(name));
      all.set(name, tensor);
    }
    all.metadata.insert(part.metadata.begin(), part.metadata.end());
  }
  return all;
} catch (const std::bad_alloc&) {
  rethrow_for_file(index);
}

}  // namespace wick
