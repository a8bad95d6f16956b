// A small convolutional network for 28 x 28 images.
//
// A convolution looks for the same small pattern everywhere, so it needs far fewer weights than a
// linear layer. Each pooling layer then halves the height and width, so the next 3 x 3 kernel spans
// twice as much of the original image.
#pragma once

#include <wick/wick.hpp>

inline wick::nn::Sequential make_cnn() {
  using namespace wick::nn;
  return {
      Conv2d(1, 32, 3, {.padding = 1}),
      MaxPool2d(2),
      BatchNorm2d(32),
      ReLU(),  // [32, 14, 14]
      Conv2d(32, 64, 3, {.padding = 1}),
      MaxPool2d(2),
      BatchNorm2d(64),
      ReLU(),  // [64, 7, 7]
      Flatten(),
      Linear(64 * 7 * 7, 128),
      ReLU(),
      Dropout(0.25),
      Linear(128, 10),
  };
}
