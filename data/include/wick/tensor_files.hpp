// Tensors in files: safetensors (PyTorch reads and writes it), .npy (NumPy) and IDX (MNIST).
//
// A load checks what a header claims against the file before it believes it, and throws
// FileError if they disagree. A save is atomic: whatever happens, the path holds either the old
// file or the whole new one. docs/files.md lists the dtypes and limits of each format.
#pragma once

#include <wick/state_dict.hpp>

namespace wick {

// Named tensors with their metadata, such as a module's state_dict().
void save_safetensors(const std::string& path, const StateDict& tensors);
StateDict load_safetensors(const std::string& path, Device device = current_device());

// One array, as numpy.save and numpy.load have it.
void save_npy(const std::string& path, const Tensor& tensor);
Tensor load_npy(const std::string& path, Device device = current_device());

Tensor load_idx(const std::string& path, Device device = current_device());  // gzipped or not

// Throws now what a save to `path` would throw later, so that a mistyped folder is found before
// the training and not after it. A file that is there already is left as it is.
void require_writable(const std::string& path);

// Throws if two of the paths lead to one file, where a save to one would destroy the other.
// Empty paths are passed over.
void require_distinct_files(const std::vector<std::string>& paths);

}  // namespace wick
