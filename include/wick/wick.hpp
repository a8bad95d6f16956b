// All of Wick, except <wick/eigen.hpp>, which a program that uses Eigen includes separately.
#pragma once

#if __cplusplus < 202002L
#error "Wick needs C++20: compile with -std=c++20, or in Meson set cpp_std=c++20."
#endif

#include <iostream>
#include <wick/attention.hpp>
#include <wick/autograd.hpp>
#include <wick/checkpoint.hpp>
#include <wick/compile.hpp>
#include <wick/confusion.hpp>
#include <wick/convolution.hpp>
#include <wick/creation.hpp>
#include <wick/curve.hpp>
#include <wick/custom_function.hpp>
#include <wick/data_parallel.hpp>
#include <wick/dataset.hpp>
#include <wick/distributed.hpp>
#include <wick/distributions.hpp>
#include <wick/encoder.hpp>
#include <wick/export.hpp>
#include <wick/files.hpp>
#include <wick/fit.hpp>
#include <wick/freeze.hpp>
#include <wick/image.hpp>
#include <wick/init.hpp>
#include <wick/layers.hpp>
#include <wick/lazy_dataset.hpp>
#include <wick/lbfgs.hpp>
#include <wick/losses.hpp>
#include <wick/modes.hpp>
#include <wick/ops.hpp>
#include <wick/optim.hpp>
#include <wick/progress.hpp>
#include <wick/random.hpp>
#include <wick/ranked.hpp>
#include <wick/recurrent.hpp>
#include <wick/remote.hpp>
#include <wick/resample.hpp>
#include <wick/schedule.hpp>
#include <wick/table.hpp>
#include <wick/trace.hpp>
#include <wick/transformer.hpp>
