// Loading and saving tensors in every format: safetensors, .npy, IDX, .npz and sharded safetensors.
#pragma once

#include <wick/archives.hpp>
#include <wick/tensor_files.hpp>
