// Tensors in files of every format: the framework's own, and the archives.
#pragma once

#include <wick/archives.hpp>
#include <wick/tensor_files.hpp>
