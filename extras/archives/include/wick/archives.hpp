// Archives of tensors: NumPy's .npz, and safetensors that were saved in several shards.
//
// Loads are checked and saves are atomic, as in tensor_files.hpp. In a build without the extra
// `archives`, every function throws FileError. So do the .npz functions in a build without libzip.
#pragma once

#include <wick/state_dict.hpp>

namespace wick {

// All the shards that a Hugging Face `model.safetensors.index.json` names, from its folder.
StateDict load_sharded_safetensors(const std::string& index, Device device = current_device());

// What `load_npz` takes from an archive.
struct NpzOptions {
  std::vector<std::string> only{};  // the arrays to load; by default, all
  // A limit on the arrays' uncompressed size. The default is the larger of 1 GiB and 100 times the
  // file's size.
  std::optional<int64_t> max_bytes{};
};

// As numpy.savez, numpy.savez_compressed and numpy.load. Metadata, up to 64 KiB, is kept too.
void save_npz(const std::string& path, const StateDict& arrays);
void save_npz_compressed(const std::string& path, const StateDict& arrays);
StateDict load_npz(const std::string& path, Device device = current_device(),
                   const NpzOptions& options = {});

}  // namespace wick
