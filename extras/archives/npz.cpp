// Loading .npz: a zip archive with a .npy file for each array. libzip does the unpacking.
//
// Deflate can shrink data a thousandfold, and members of a zip may even share their bytes, so a
// small file can expand to fill all the memory: a decompression bomb. But the archive's directory
// gives each member's size. Those sizes are checked first, and no member is read past its size.
#include <unistd.h>
#include <zip.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <wick/archives.hpp>

#include "npy.hpp"
#include "text.hpp"

namespace wick {
namespace {

using namespace data;
using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

constexpr int64_t kAlwaysAllowedBytes = int64_t{1} << 30;
constexpr int64_t kAllowedGrowth = 100;
constexpr uint64_t kBestCompression = 1032;  // deflate spends at least 2 bits on 258 bytes

// One file of the archive. It can only be read sequentially, which is how read_npy reads.
class Member final : public Input {
 public:
  Member(const std::string& path, zip_t* archive, const zip_stat_t& entry)
      : Input(fmt::format("{}, member {}", path, quote(entry.name))),
        stream_(zip_fopen_index(archive, entry.index, 0), zip_fclose) {
    if (!stream_) refuse(path_, "cannot unpack it: {}.", zip_strerror(archive));
    size_ = static_cast<int64_t>(entry.size);
  }

  // Reading past the last element is also what makes libzip test the checksum.
  void expect_end() const {
    char extra = 0;
    if (read_some(&extra, size_, 1) > 0)
      refuse(path_, "it holds more data than its header describes.");
  }

 private:
  int64_t read_some(char* to, int64_t /*offset*/, int64_t count) const override {
    const int64_t got = zip_fread(stream_.get(), to, count);
    if (got < 0) refuse(path_, "the file is damaged ({}).", zip_file_strerror(stream_.get()));
    return got;
  }

  std::unique_ptr<zip_file_t, decltype(&zip_fclose)> stream_;
};

Archive open_archive(const InputFile& file) {
  if (!file.read(0, 2).starts_with("PK")) file.refuse_as_not("a .npz file", "it is no zip archive");
  Descriptor copy(::dup(file.descriptor()));
  int code = 0;
  Archive archive(zip_fdopen(copy.get(), 0, &code), zip_discard);
  if (!archive) {
    // The zip directory is at the end of the file, so a truncated download loses it first.
    if (code == ZIP_ER_NOZIP) refuse(file.path(), "the file is cut off: it has no zip directory.");
    zip_error_t error;
    zip_error_init_with_code(&error, code);
    const std::string cause = zip_error_strerror(&error);
    zip_error_fini(&error);
    refuse(file.path(), "the archive is damaged ({}).", cause);
  }
  copy.release();  // libzip has closed it
  return archive;
}

std::string array_name(std::string_view member) {
  return std::string(member.substr(0, member.size() - (member.ends_with(".npy") ? 4 : 0)));
}

// The members to load, in the archive's order.
std::vector<zip_stat_t> choose_members(const InputFile& file, zip_t* archive,
                                       const std::vector<std::string>& only) {
  std::vector<zip_stat_t> members;
  std::set<std::string> names;
  for (int64_t i = 0; i < zip_get_num_entries(archive, 0); ++i) {
    zip_stat_t entry;
    if (zip_stat_index(archive, i, 0, &entry) != 0) {
      refuse(file.path(), "the archive is damaged ({}).", zip_strerror(archive));
    }
    const std::string_view member = entry.name;
    const std::string name = array_name(member);
    // Desktop zip tools add entries for folders, and on a Mac for the Finder's metadata.
    if (member.ends_with('/') || member.starts_with("__MACOSX/")) continue;
    if (!only.empty() && std::ranges::find(only, name) == only.end()) continue;
    if (member.ends_with("data.pkl")) file.refuse_as_not("a .npz file", "it holds a pickle");
    if (!names.insert(name).second) refuse(file.path(), "it holds {} twice.", quote(name));
    members.push_back(entry);
  }
  for (const std::string& name : only) {
    if (!names.contains(name)) refuse(file.path(), "it holds no array named {}.", quote(name));
  }
  return members;
}

void check_sizes(const InputFile& file, const std::vector<zip_stat_t>& members, int64_t limit) {
  uint64_t room = file.size();
  uint64_t unpacked = 0;
  for (const zip_stat_t& entry : members) {
    if (entry.comp_method != ZIP_CM_STORE && entry.comp_method != ZIP_CM_DEFLATE) {
      refuse(file.path(), "{} is neither stored nor deflated, as NumPy would have it.",
             quote(entry.name));
    }
    const uint64_t growth = entry.comp_method == ZIP_CM_STORE ? 1 : kBestCompression;
    if (entry.comp_size > room || entry.size > entry.comp_size * growth) {
      refuse(file.path(), "the archive is damaged: it cannot hold the {} bytes that {} claims.",
             entry.size, quote(entry.name));
    }
    room -= entry.comp_size;
    unpacked += entry.size;
  }
  if (std::cmp_greater(unpacked, limit)) {
    refuse(file.path(),
           "its {} bytes unpack to {}; the limit is {}. If you trust it, raise .max_bytes.",
           file.size(), unpacked, limit);
  }
}

// save_npz writes the metadata as JSON, in the archive's comment. Any other comment is ignored.
void read_metadata(zip_t* archive, StateDict& arrays) {
  const char* comment = zip_get_archive_comment(archive, nullptr, ZIP_FL_ENC_RAW);
  if (comment == nullptr) return;
  const auto json = nlohmann::json::parse(comment, nullptr, /*allow_exceptions=*/false);
  if (!json.contains("wick_metadata")) return;
  for (const auto& [key, value] : json["wick_metadata"].items()) {
    if (value.is_string()) arrays.metadata[key] = value.get<std::string>();
  }
}

}  // namespace

StateDict load_npz(const std::string& path, Device device, const NpzOptions& options) try {
  const InputFile file(path);
  const Archive archive = open_archive(file);
  const std::vector<zip_stat_t> members = choose_members(file, archive.get(), options.only);
  check_sizes(
      file, members,
      options.max_bytes.value_or(std::max(kAlwaysAllowedBytes, kAllowedGrowth * file.size())));

  StateDict arrays;
  read_metadata(archive.get(), arrays);
  for (const zip_stat_t& entry : members) {
    const Member member(path, archive.get(), entry);
    arrays.set(array_name(entry.name), read_npy(member, device));
    member.expect_end();
  }
  return arrays;
} catch (...) {
  rethrow_for_file(path);
}

}  // namespace wick
