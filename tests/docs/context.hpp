// The names that a fragment in the docs may use without declaring them (see pages.py).
//
// Fragments are compiled but not linked, so nothing here is defined. A fragment may declare any
// of these names again, for itself.
#pragma once

#include <wick/wick.hpp>

using namespace wick;

extern Tensor x;
extern Tensor y;
extern Tensor loss;
extern nn::Sequential net;
extern optim::Adam adam;
extern data::Dataset train;
extern data::Dataset test;
extern Compiled<Tensor (*)(const Tensor& x, const Tensor& y)> step;
