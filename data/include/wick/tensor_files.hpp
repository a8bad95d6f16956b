// Tensors in files: safetensors (PyTorch reads and writes it), .npy (NumPy) and IDX (MNIST).
//
// A load checks the header's sizes against the file before it uses them, and throws FileError if
// they disagree. None of these formats has a checksum, so corrupt elements go unnoticed unless the
// file is gzipped. A save is atomic: the path always holds either the old file or the whole new
// one. docs/files.md lists the dtypes and limits of each format.
#pragma once

#include <wick/state_dict.hpp>

namespace wick {

// Named tensors with their metadata, such as a module's state_dict().
void save_safetensors(const std::string& path, const StateDict& tensors);
StateDict load_safetensors(const std::string& path, Device device = current_device());

// One array, in the format of numpy.save and numpy.load.
void save_npy(const std::string& path, const Tensor& tensor);
Tensor load_npy(const std::string& path, Device device = current_device());

Tensor load_idx(const std::string& path, Device device = current_device());  // gzipped or not

// Throws FileError if a save to `path` could not begin. Call it before training, so that a mistyped
// folder does not cost the whole run. An existing file is left unchanged.
void require_writable(const std::string& path);

// Throws if two of the paths resolve to the same file, so that saving to one would overwrite the
// other. Empty paths are ignored.
void require_distinct_files(const std::vector<std::string>& paths);

}  // namespace wick
