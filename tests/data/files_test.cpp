// safetensors, .npy and IDX: what is saved comes back, what is broken is refused, nothing is lost.
#include <zlib.h>

#include <algorithm>
#include <thread>

#include "limits.hpp"
#include "scratch.hpp"
#include "testing.hpp"

using namespace std::literals;
namespace fs = std::filesystem;

namespace {

std::string with_length(const std::string& header, int length_bytes) {
  std::string bytes;
  for (int i = 0; i < length_bytes; ++i) bytes += static_cast<char>(header.size() >> (8 * i));
  return bytes + header;
}

std::string entry(const char* name, const char* dtype, const char* shape, const char* offsets) {
  return "\""s + name + R"(":{"dtype":")" + dtype + R"(","shape":)" + shape +
         R"(,"data_offsets":)" + offsets + "}";
}

std::string npy_file(const char* descr, const char* fortran, const char* shape,
                     std::string_view data) {
  const std::string header =
      "{'descr': "s + descr + ", 'fortran_order': " + fortran + ", 'shape': " + shape + ", }\n";
  return "\x93NUMPY\1\0"s + with_length(header, 2).append(data);
}

std::string gzip(const Scratch& scratch, const std::string& bytes) {
  gzFile file = gzopen(scratch.path("zipped").c_str(), "wb");
  gzwrite(file, bytes.data(), bytes.size());
  gzclose(file);
  return scratch.read("zipped");
}

}  // namespace

TEST_CASE("a saved tensor comes back in logical order, whatever its dtype and strides") {
  const auto dtype = static_cast<DType>(GENERATE(range(0, kDTypeCount)));
  CAPTURE(dtype);
  const Scratch scratch;
  const std::string path = scratch.path("file");
  const Tensor x = tensor({{0, 1, 2}, {3, 4, 5}}).to(dtype);

  for (const Tensor& saved :
       {x.transpose(), x.flip(1), x[1].expand({2, 3}), x[1][2], x.narrow(0, 0, 0)}) {
    const auto check = [&](const Tensor& loaded) {
      CHECK(loaded.dtype() == dtype);
      CHECK(equal(loaded, saved));
    };
    if (dtype == DType::bfloat16) {
      CHECK_THROWS_AS(save_npy(path, saved), DTypeError);
    } else {
      save_npy(path, saved);
      check(load_npy(path));
    }
    if (dtype == DType::complex128) {
      CHECK_THROWS_AS(save_safetensors(path, {{"x", saved}}), DTypeError);
    } else {
      save_safetensors(path, {{"x", saved}});
      check(load_safetensors(path)["x"]);
    }
  }
}

TEST_CASE("safetensors keeps names, their order and metadata, and aligns the data") {
  const Scratch scratch;
  const Tensor tied = tensor({1.5, 2.5}, {.dtype = DType::float64});
  StateDict saved{{"z \"\\\n", tensor({true})}, {"größe", tied}, {"a", tied}};
  saved.metadata["k\""] = "\"},\"x\":\0{"s;
  save_safetensors(scratch.path("file"), saved);

  const StateDict loaded = load_safetensors(scratch.path("file"));
  CHECK(loaded.metadata == saved.metadata);
  CHECK(std::ranges::equal(loaded, saved, [](const auto& a, const auto& b) {
    return a.first == b.first && equal(a.second, b.second);
  }));
  CHECK(scratch.read("file").size() % 8 == 1);  // all is aligned up to the bool, which comes last
  CHECK(scratch.read("file").back() == '\1');

  save_safetensors(scratch.path("none"), {});
  CHECK(load_safetensors(scratch.path("none")).empty());
  CHECK_THROWS_AS(save_safetensors(scratch.path("file"), {{"\xff", tied}}), ValueError);
  CHECK_THROWS_AS(save_safetensors(scratch.path("file"), {{"__metadata__", tied}}), ValueError);
}

TEST_CASE("safetensors need not be aligned or in order, nor its bools 0 or 1") {
  const Scratch scratch;
  const std::string header = "{" + entry("f", "F32", "[]", "[1,5]") + "," +
                             entry("b", "BOOL", "[1]", "[0,1]") + R"(,"__metadata__":null}  )";
  const StateDict loaded =
      load_safetensors(scratch.write("file", with_length(header, 8) + "\7\0\0\xc0\x3f"s));
  CHECK(loaded["f"].item<float>() == 1.5F);
  CHECK(loaded["b"].sum().item<int64_t>() == 1);
}

TEST_CASE("a safetensors header may open with spaces, but must be an object") {
  const std::string spaces = GENERATE(" "s, "\r\n\t "s, std::string(5000, ' '));
  const Scratch scratch;
  const auto load = [&](const std::string& json) {
    return load_safetensors(scratch.write("file", with_length(spaces + json, 8) + "\7"));
  };
  CHECK(load("{" + entry("a", "U8", "[]", "[0,1]") + "}")["a"].item<int>() == 7);
  CHECK_THROWS_WITH(load("[{}]"), Mentions("no JSON header"));
}

TEST_CASE("an inconsistent safetensors header is refused, with the cause") {
  const std::string a = entry("a", "U8", "[4]", "[0,4]");
  const auto [entries, cause] = GENERATE_COPY(table<std::string, std::string>({
      {a + "," + a, "\"a\" twice"},
      {R"("a":{"dtype":"U8","dtype":"I8"})", "\"dtype\" twice"},
      {a + "," + entry("b", "U8", "[2]", "[2,4]"), "overlaps"},
      {entry("a", "U8", "[3]", "[1,4]"), "hole"},
      {entry("a", "U8", "[3]", "[0,3]"), "too long"},
      {entry("a", "U8", "[1000000000000]", "[0,1000000000000]"), "cut off"},
      {entry("a", "F32", "[4]", "[0,4]"), "16 bytes"},
      {entry("a", "U8", "[4]", "[4,0]"), "data_offsets"},
      {entry("a", "U8", "[-4]", "[0,4]"), "negative"},
      {entry("a", "U8", "[4.0]", "[0,4]"), "whole numbers"},
      {entry("a", "U8", "[1e999]", "[0,4]"), "out of range"},
      {entry("a", "U8", "[4294967296,4294967296,0]", "[0,0]"), "limit"},
      {entry("a", "U8", "[1,1,1,1,1,1,1,1,4]", "[0,4]"), "9 dimensions"},
      {entry("a", "U64", "[1]", "[0,4]"), "U64"},
      {R"("a":{"shape":[[[4]]]})", "nested"},
      {R"("a":[])", "not a JSON object"},
      {R"("__metadata__":{"n":1})", "not a string"},
      {a + ",", "not valid JSON"},
  }));
  const Scratch scratch;
  const std::string path = scratch.write("file", with_length("{" + entries + "}", 8) + "wxyz");
  CHECK_THROWS_WITH(load_safetensors(path), Mentions(cause));
}

TEST_CASE("a file of another kind is named for what it is") {
  const auto [bytes, cause] = GENERATE(table<std::string, std::string>({
      {"PK\3\4..........................model/data.pkl", "safetensors.torch.save_file"},
      {"\x80\x02\x8a\x0a........", "safetensors.torch.save_file"},
      {"PK\3\4..........................arr_0.npy", "zip archive"},
      {"version https://git-lfs.github.com/spec/v1", "Git LFS"},
      {"", "empty"},
  }));
  const Scratch scratch;
  const std::string path = scratch.write("file", bytes);
  CHECK_THROWS_WITH(load_safetensors(path), Mentions(cause));
  CHECK_THROWS_WITH(load_npy(path), Mentions(cause));
  CHECK_THROWS_WITH(load_npy(scratch.path("absent")), Mentions("absent: cannot open"));
  CHECK_THROWS_WITH(load_npy(scratch.folder()), Mentions("folder"));
}

TEST_CASE("a file cut off at any byte is refused") {
  const Scratch scratch;
  const auto check_every_cut = [&](const std::string& bytes, const auto& load) {
    CHECK_NOTHROW(load(scratch.write("cut", bytes), Device::cpu()));
    for (size_t length = 0; length < bytes.size(); ++length) {
      CAPTURE(length);
      CHECK_THROWS_AS(load(scratch.write("cut", bytes.substr(0, length)), Device::cpu()),
                      FileError);
    }
  };
  save_safetensors(scratch.path("whole"), {{"x", ones({3})}});
  check_every_cut(scratch.read("whole"), load_safetensors);
  save_npy(scratch.path("whole"), ones({3}));
  check_every_cut(scratch.read("whole"), load_npy);
  check_every_cut(idx_file(8, {2, 2}, "wxyz"), load_idx);
  check_every_cut(gzip(scratch, idx_file(8, {2, 2}, "wxyz")), load_idx);
}

TEST_CASE("a header that claims too much is refused before anything is allocated") {
  const Scratch scratch;
  const auto file = [&](const std::string& bytes) { return scratch.write("file", bytes); };
  CHECK_THROWS_WITH(load_safetensors(file("\xff\xff\xff\xff\xff\xff\xff\xff{}")),
                    Mentions("limit"));
  CHECK_THROWS_WITH(load_npy(file("\x93NUMPY\2\0\xff\xff\xff\xff{}"s)), Mentions("limit"));
  CHECK_THROWS_WITH(load_npy(file(npy_file("'<f8'", "False", "(9999999, 9999999)", ""))),
                    Mentions("cut off"));
  CHECK_THROWS_WITH(load_idx(file(idx_file(8, {1 << 30, 1 << 10}, ""))), Mentions("limit"));
  CHECK_THROWS_WITH(load_idx(file(gzip(scratch, idx_file(8, {1 << 30}, "")))),
                    Mentions("cannot hold"));
}

#ifdef WICK_CAN_LIMIT_MEMORY
TEST_CASE("a file too large for the memory is an error with its path", "[limits memory]") {
  using Load = std::function<void(const std::string&)>;
  const auto [header, load] = GENERATE(table<std::string, Load>({
      {npy_file("'|u1'", "False", "(1073741824,)", ""), [](auto& path) { load_npy(path); }},
      {with_length("{" + entry("a", "U8", "[1073741824]", "[0,1073741824]") + "}", 8),
       [](auto& path) { load_safetensors(path); }},
      {idx_file(8, {1 << 30}, ""), [](auto& path) { load_idx(path); }},
  }));
  check_with_little_memory(header, load);
}
#endif

TEST_CASE(".npy is read in either byte order and either memory order") {
  const Scratch scratch;
  const auto load = [&](const std::string& bytes) {
    return load_npy(scratch.write("file", bytes));
  };
  CHECK(equal(load(npy_file("'|u1'", "True", "(2, 3)", "\0\3\1\4\2\5"sv)),
              tensor({{0, 1, 2}, {3, 4, 5}})));
  CHECK(load(npy_file("'>i2'", "False", "(1L,)", "\1\2 and more")).item<int>() == 258);

  const Tensor z = load(npy_file("\">c8\"", "False", "()", "\x3f\x80\0\0\x40\0\0\0"sv));
  CHECK(z.real().item<float>() == 1);
  CHECK(z.imag().item<float>() == 2);

  CHECK_THROWS_WITH(load(npy_file("'|O'", "False", "(1,)", "x")), Mentions("object array"));
  CHECK_THROWS_WITH(load(npy_file("[('a', '<i4')]", "False", "(1,)", "x")), Mentions("structured"));
  CHECK_THROWS_WITH(load(npy_file("'<u8'", "False", "(0,)", "")), Mentions("unsigned"));
  CHECK_THROWS_WITH(load(npy_file("'<U1'", "False", "(1,)", "xxxx")), Mentions("strings"));
  CHECK_THROWS_WITH(load(npy_file("'|u1'", "False", "(-1,)", "x")), Mentions("expected a size"));
}

TEST_CASE("unsigned 16- and 32-bit arrays are widened, and keep their values") {
  const Scratch scratch;
  const auto check = [](const Tensor& loaded, DType dtype, const std::vector<int64_t>& values) {
    CHECK(loaded.dtype() == dtype);
    CHECK(loaded.to_vector<int64_t>() == values);
  };
  const auto npy = [&](const char* descr, const char* shape, const std::string& data) {
    return load_npy(scratch.write("file", npy_file(descr, "False", shape, data)));
  };
  check(npy("'<u2'", "(2,)", "\xff\xff\1\2"), DType::int32, {65535, 513});
  check(npy("'>u4'", "(1,)", "\xff\xff\xff\xfe"), DType::int64, {4294967294});
  check(npy("'<u2'", "(0,)", ""), DType::int32, {});
  const Tensor long_one = npy("'<u2'", "(2100000,)", std::string(4'199'998, '\0') + "\1\2").cpu();
  check(long_one.narrow(0, 2'099'998, 2), DType::int32, {0, 513});  // in its second piece

  const std::string header =
      "{" + entry("a", "U16", "[1]", "[0,2]") + "," + entry("b", "U32", "[1]", "[2,6]") + "}";
  const StateDict both =
      load_safetensors(scratch.write("file", with_length(header, 8) + "\0\x80\0\0\0\x80"s));
  check(both["a"], DType::int32, {32768});
  check(both["b"], DType::int64, {2147483648});
}

TEST_CASE("IDX is big-endian, gzipped or not, and must hold just what it says") {
  const Scratch scratch;
  const auto load = [&](const std::string& bytes) {
    return load_idx(scratch.write("file", bytes));
  };
  const std::string bytes = idx_file(0x0B, {2, 1}, "\1\2\xff\xfe");
  CHECK(equal(load(bytes), tensor({{258}, {-2}})));
  CHECK(equal(load(gzip(scratch, bytes)), tensor({{258}, {-2}})));
  CHECK(load(idx_file(0x0D, {}, "\x3f\xc0\0\0"sv)).item<float>() == 1.5F);
  CHECK(load(idx_file(8, {0, 3}, "")).shape() == Dims{0, 3});

  std::string bad_checksum = gzip(scratch, bytes);
  bad_checksum[bad_checksum.size() - 8] ^= 1;
  CHECK_THROWS_WITH(load(bad_checksum), Mentions("damaged"));
  CHECK_THROWS_WITH(load(bytes + "x"), Mentions("more data"));
  CHECK_THROWS_WITH(load("<html>"), Mentions("not an IDX file"));
}

#ifndef _WIN32  // which has no limit on a file's size, and whose links GCC's library does not see
TEST_CASE("a save that fails midway leaves the old file whole, and no litter") {
  const Tensor x = ones({1000});
  check_with_full_disk([&](const std::string& path) { save_safetensors(path, {{"x", x}}); });
  check_with_full_disk([&](const std::string& path) { save_npy(path, x); });
}

TEST_CASE("saving over a file keeps its permissions, its links and what was loaded") {
  const Scratch scratch;
  const auto only_mine = fs::perms::owner_read | fs::perms::owner_write;
  save_safetensors(scratch.path("file"), {{"x", arange(5)}});
  fs::permissions(scratch.path("file"), only_mine);
  fs::create_symlink("file", scratch.path("link"));
  scratch.write("file.wick-draft", std::string(999, 'x'));  // as a killed save leaves

  const StateDict loaded = load_safetensors(scratch.path("link"));
  save_safetensors(scratch.path("link"), loaded);
  require_writable(scratch.path("link"));

  CHECK(equal(loaded["x"], arange(5)));
  CHECK(equal(load_safetensors(scratch.path("file"))["x"], arange(5)));
  CHECK(fs::is_symlink(scratch.path("link")));
  CHECK(fs::status(scratch.path("file")).permissions() == only_mine);
  CHECK(scratch.files() == 2);

  CHECK_THROWS_WITH(require_writable(scratch.path("absent/file")), Mentions("cannot save"));
  CHECK_THROWS_WITH(require_writable(scratch.folder()), Mentions("folder"));
  CHECK_THROWS_WITH(require_distinct_files({scratch.path("link"), scratch.path("./file")}),
                    Mentions("overwrite"));
}

TEST_CASE("a save through links makes the file that they lead to") {
  const Scratch scratch;
  fs::create_directory(scratch.path("runs"));
  fs::create_symlink(scratch.path("runs/latest"), scratch.path("link"));
  fs::create_symlink("first", scratch.path("runs/latest"));  // relative to its own folder
  CHECK_THROWS_WITH(require_distinct_files({scratch.path("link"), scratch.path("runs/first")}),
                    Mentions("overwrite"));

  save_npy(scratch.path("link"), arange(3));
  CHECK(equal(load_npy(scratch.path("runs/first")), arange(3)));
  CHECK(fs::is_symlink(scratch.path("link")));
  CHECK(fs::is_symlink(scratch.path("runs/latest")));

  for (const char* target : {"absent/file", "bad", "absent/../bad"}) {
    fs::create_symlink(target, scratch.path("bad"));
    CHECK_THROWS_AS(save_npy(scratch.path("bad"), arange(3)), FileError);
    CHECK(fs::read_symlink(scratch.path("bad")) == target);
    fs::remove(scratch.path("bad"));
  }
}
#endif

TEST_CASE("a path may have any characters, and a save over a file leaves only that file") {
  const Scratch scratch;
  const fs::path folder = fs::path(scratch.folder()) / u8"données 模型 😀";
  fs::create_directory(folder);
  const std::string name = "données 模型 😀/βάρη";
  scratch.write(name + ".wick-draft", std::string(999, 'x'));  // as a killed save leaves
  for (const int64_t count : {300, 5}) {  // the first has the bytes that text mode would change
    const Tensor x = arange(count).to(DType::uint8);
    save_safetensors(scratch.path(name), {{"x", x}});
    CHECK(equal(load_safetensors(scratch.path(name))["x"], x));
  }
  CHECK(fs::exists(folder / u8"βάρη"));
  CHECK(std::distance(fs::directory_iterator(folder), {}) == 1);

  CHECK_THROWS_WITH(load_npy(scratch.path("données 模型 😀")), Mentions("données", "folder"));
  CHECK_THROWS_WITH(require_writable(scratch.path("données 模型 😀")), Mentions("folder"));
  CHECK_THROWS_WITH(require_writable(scratch.path("absent/file")), Mentions("cannot save"));
}

TEST_CASE("two savers to one path never mix their bytes") {
  const Scratch scratch;
  const std::string path = scratch.path("file");
  const auto save_often = [&](int size) {
    for (int i = 0; i < 10; ++i) save_safetensors(path, {{"x", full({size}, size)}});
  };
  save_often(1);
  const std::jthread first(save_often, 3000);
  const std::jthread second(save_often, 5000);
  for (int i = 0; i < 100; ++i) {
    const Tensor x = load_safetensors(path)["x"];
    CHECK((x == x.numel()).all().item<bool>());
  }
}

TEST_CASE("a large tensor is saved and loaded in pieces, and never held twice") {
  const Scratch scratch;
  const DeviceGuard guard(Device::cpu());
  const Tensor whole = arange(3 << 20).view({2, 3, 1 << 19});  // 24 MiB
  const Tensor x = GENERATE(false, true) ? whole : whole.transpose();
  const bool is_npy = GENERATE(false, true);
  const std::string path = scratch.path("large");
  const auto extra_memory = [](const auto& work) {
    reset_peak_memory();
    const int64_t before = memory_stats().live_bytes;
    work();
    return memory_stats().peak_bytes - before;
  };
  Tensor loaded;
  CHECK(extra_memory([&] { is_npy ? save_npy(path, x) : save_safetensors(path, {{"x", x}}); }) <
        12 << 20);
  CHECK(extra_memory([&] { loaded = is_npy ? load_npy(path) : load_safetensors(path)["x"]; }) <
        36 << 20);
  CHECK(equal(loaded, x));
}
