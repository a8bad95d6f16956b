// Padding and resizing: their values by hand, and their errors.
#include "testing.hpp"

TEST_CASE("padding in each mode, of one plane or of many") {
  using enum nn::PadMode;
  const int64_t planes = GENERATE(1, 20);
  const Tensor x = tensor({1, 2, 3}).repeat({planes, 1});
  CHECK_THAT(nn::pad(x, {2, -1}, {.value = 9})[-1], Equals({9, 9, 1, 2}));
  CHECK_THAT(nn::pad(x, {2, 1}, {reflect})[-1], Equals({3, 2, 1, 2, 3, 2}));
  CHECK_THAT(nn::pad(x, {2, 1}, {replicate})[-1], Equals({1, 1, 1, 2, 3, 3}));
  CHECK_THAT(nn::CircularPad1d({2, 1})(x)[-1], Equals({2, 3, 1, 2, 3, 1}));
  CHECK(nn::ZeroPad2d(1)(x).shape() == Dims{planes + 2, 5});
  CHECK_THROWS_AS(nn::pad(x, {3, 0}, {reflect}), ShapeError);
}

TEST_CASE("many wide planes are padded as each is alone") {
  const Tensor x = arange(40 * 3 * 50).view({40, 3, 50});
  const Tensor y = nn::ReflectionPad2d(2)(x);
  for (const int64_t i : {0, 17, 39}) CHECK_THAT(y[i], Equals(nn::ReflectionPad2d(2)(x[i])));
}

TEST_CASE("resizing and shuffling pixels") {
  const Tensor x = tensor({0.0, 4.0}).view({1, 1, 1, 2});
  CHECK_THAT(nn::interpolate(x, {1, 3}).flatten(), Equals({0, 0, 4}));
  CHECK_THAT(nn::Upsample({.scale_factor = 2, .mode = nn::Interpolation::bilinear})(x)[0][0],
             Equals({{0, 1, 3, 4}, {0, 1, 3, 4}}));
  // A factor places the outputs exactly, though their count is rounded down.
  const Tensor ramp = arange(3.0).view({1, 1, 1, 3});
  CHECK_THAT(
      nn::Upsample({.scale_factor = 1.5, .mode = nn::Interpolation::bilinear})(ramp).flatten(),
      AllClose({0.0, 0.5, 7.0 / 6, 11.0 / 6}));
  CHECK_THAT(nn::Upsample({.scale_factor = 1.9})(ramp).flatten(), Equals({0, 0, 1, 1, 2}));
  CHECK_THAT(nn::PixelShuffle(2)(arange(8).view({4, 1, 2})),
             Equals({{{0, 2, 1, 3}, {4, 6, 5, 7}}}));
}

TEST_CASE("with antialias, shrinking averages every pixel, in one image or a batch") {
  const nn::InterpolateOptions smooth{.mode = nn::Interpolation::bilinear, .antialias = true};
  const Tensor row = (arange(12) % 3 == 1).to(DType::float32);
  const Tensor wanted = tensor({0.375, 1.0 / 3, 1.0 / 3, 0.375});
  CHECK_THAT(nn::interpolate(row.view({1, 1, 12}), {1, 4}, smooth),
             AllClose(wanted.view({1, 1, 4})));
  CHECK_THAT(nn::interpolate(row.view({1, 1, 12, 1}), {4, 1}, smooth).flatten(), AllClose(wanted));

  const Tensor x = rand({2, 7, 5}, kFloat64).requires_grad_();
  CHECK_THAT(nn::interpolate(x, {9, 11}, smooth),
             AllClose(nn::interpolate(x, {9, 11}, {.mode = nn::Interpolation::bilinear})));
  CHECK_NOTHROW(gradcheck(
      [&](const std::vector<Tensor>& in) { return nn::interpolate(in[0], {3, 2}, smooth); }, {x}));
  CHECK_THROWS_WITH(nn::interpolate(x, {3, 2}, {.antialias = true}), Mentions("bilinear"));
}

TEST_CASE("nearest upsampling takes a factor as the decimal that it was written as") {
  for (const int tenths : {3, 7, 11, 13, 17, 22, 33}) {
    CAPTURE(tenths);
    const Tensor y =
        nn::Upsample({.scale_factor = tenths / 10.0})(arange(100).expand({1, 1, 4, 100}))[0][0][0];
    CHECK_THAT(y, Equals(floor_divide(arange(y.numel()) * 10, tenths)));
  }
}
