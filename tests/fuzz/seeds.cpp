// Writes a few valid files of each format, for the fuzzers to start from: seeds FOLDER.
#include <zlib.h>

#include <filesystem>
#include <fstream>
#include <wick/wick.hpp>

#include "extras/images/pictures.hpp"

using namespace wick;
using namespace std::literals;

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const auto path = [&](const char* reader, const std::string& name) {
    const auto folder = std::filesystem::path(argv[1]) / reader;
    std::filesystem::create_directories(folder);
    return (folder / name).string();
  };

  StateDict tensors;
  tensors.metadata["note"] = "caf\u00e9\n";
  for (const DType dtype : {DType::bool_, DType::int16, DType::float32, DType::complex64}) {
    const std::string name(to_string(dtype));
    tensors.set(name, ones({2, 1, 3}, {.dtype = dtype}));
    save_npy(path("npy", name), tensors[name]);
  }
  save_safetensors(path("safetensors", "tensors"), tensors);
  save_npz(path("npz", "stored"), tensors);
  save_npz_compressed(path("npz", "deflated"), tensors);
  data::Position position{.epoch = 1, .row = 2, .rows = 3};
  data::Checkpoint(path("safetensors", "checkpoint"), {{"position", position}}).save();

  const auto idx = "\0\0\x0b\2\0\0\0\1\0\0\0\2wxyz"sv;
  std::ofstream(path("idx", "plain")) << idx;
  gzFile zipped = gzopen(path("idx", "zipped").c_str(), "wb");
  gzwrite(zipped, idx.data(), idx.size());
  gzclose(zipped);

  std::ofstream(path("bpe", "parts"))
      << R"({"a": 0, "Ġ": 1, "aa": 2, "Ġaa": 3, "<|endoftext|>": 4})"
      << "\1#version: 0.2\na a\nĠ aa\n\1aaa  aa<|endoftext|>a";

  std::ofstream(path("shards", "beside")) << R"({"metadata":{"n":[1]},"weight_map":{"a":"1"}})";
  std::ofstream(path("shards", "above")) << R"({"weight_map":{"a":"../1"}})";

  using namespace testing;
  const std::string exif = exif_data(6);
  const std::string chunks =
      png_chunk("PLTE", "abcdef") + png_chunk("tRNS", "a") + png_chunk("eXIf", exif);
  std::ofstream(path("image", "palette"))
      << Png{.colour = 3, .rows = "\0\1"s, .chunks = chunks}.file();
  std::ofstream(path("image", "deep"))
      << Png{.bits = 16, .colour = 4, .rows = "\0abcd"s, .interlaced = true}.file();
  std::ofstream(path("image", "turned")) << Jpeg{.exif = exif}.file();
  std::ofstream(path("image", "inks"))
      << Jpeg{.space = JCS_CMYK, .pixel = "cmyk", .progressive = true}.file();

  std::ofstream(path("csv", "commas")) << "a,b,kind\n1.5,-2e3,\"x,\"\"y\"\"\"\n3,4,=z\n";
  std::ofstream(path("csv", "kinds"))
      << "id,day,at,ok,tree\n1,2024-03-25T06:00:00.5+01:00,3/25/24 6:00 PM,True,oak\n"
         "2,25 Mar 2024,01.02.2024,no,NA\n3,,4/5/2024,,oak\n";
  std::ofstream(path("csv", "semicolons")) << "\xEF\xBB\xBFTitle;\r\n;A;b c;\r\n0;1,5;1.234;\r\n";
}
