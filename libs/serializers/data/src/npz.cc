#include <zip.h>

#include <fstream>

#include "absl/strings/strip.h"
#include "npy.h"
#include "qmill/ir/file.h"
#include "qmill/serializers/data/data.h"

namespace qmill {
namespace {

namespace fs = std::filesystem;

class FileStream : public ByteStream {
 public:
  explicit FileStream(const fs::path& path) : file_(path, std::ios::binary) {}
  bool Read(char* buffer, int64_t count) override {
    return static_cast<bool>(file_.read(buffer, count));
  }

 private:
  std::ifstream file_;
};

class ZipStream : public ByteStream {
 public:
  ZipStream(std::shared_ptr<zip_t> archive, int64_t index, int64_t size)
      : archive_(std::move(archive)),
        entry_(zip_fopen_index(archive_.get(), index, 0), zip_fclose),
        left_(size) {}

  bool Read(char* buffer, int64_t count) override {
    if (entry_ == nullptr || zip_fread(entry_.get(), buffer, count) != count)
      return false;
    // libzip compares the checksum when it is asked for more than there is.
    char beyond = 0;
    left_ -= count;
    return left_ > 0 || zip_fread(entry_.get(), &beyond, 1) == 0;
  }

 private:
  std::shared_ptr<zip_t> archive_;
  std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> entry_;
  int64_t left_;
};

absl::StatusOr<std::string> Zip(
    const std::vector<std::pair<std::string, Tensor>>& arrays) {
  const std::unique_ptr<zip_source_t, void (*)(zip_source_t*)> memory(
      zip_source_buffer_create(nullptr, 0, 0, nullptr), zip_source_free);
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive(
      zip_open_from_source(memory.get(), ZIP_TRUNCATE, nullptr), zip_discard);
  QMILL_REQUIRE(archive != nullptr, "cannot start an archive");
  zip_source_keep(memory.get());

  std::vector<std::string> contents;
  contents.reserve(arrays.size());
  for (const auto& [name, tensor] : arrays) {
    const std::string& bytes = contents.emplace_back(SerializeNpy(tensor));
    zip_source_t* source =
        zip_source_buffer(archive.get(), bytes.data(), bytes.size(), 0);
    const int64_t index = zip_file_add(archive.get(), (name + ".npy").c_str(),
                                       source, ZIP_FL_ENC_GUESS);
    if (index < 0) zip_source_free(source);
    QMILL_REQUIRE(index >= 0, "array '", name,
                  "': ", zip_strerror(archive.get()));
    zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0);
    // 1 January 1980, so that equal results are equal files.
    zip_file_set_dostime(archive.get(), index, 0, 1 << 5 | 1, 0);
  }
  QMILL_REQUIRE(zip_close(archive.get()) == 0, zip_strerror(archive.get()));
  std::ignore = archive.release();

  zip_stat_t stat;
  QMILL_REQUIRE(zip_source_stat(memory.get(), &stat) == 0 &&
                    zip_source_open(memory.get()) == 0,
                "there are no arrays to write");
  std::string bytes(stat.size, '\0');
  const int64_t read =
      zip_source_read(memory.get(), bytes.data(), bytes.size());
  zip_source_close(memory.get());
  QMILL_REQUIRE(read == std::ssize(bytes), "cannot finish the archive");
  return bytes;
}

}  // namespace

absl::StatusOr<std::map<std::string, ByteSource>> ListArrays(
    const fs::path& path) {
  std::map<std::string, ByteSource> arrays;
  if (ExtensionOf(path) == ".npy") {
    std::error_code error;
    const auto size = static_cast<int64_t>(fs::file_size(path, error));
    QMILL_REQUIRE(!error, "cannot read: ", error.message());
    arrays["x"] = {size, [path] { return std::make_unique<FileStream>(path); }};
    return arrays;
  }
  zip_t* opened = zip_open(path.c_str(), ZIP_RDONLY, nullptr);
  QMILL_REQUIRE(opened != nullptr,
                "cannot read this as a .npz; it may be empty or truncated");
  const std::shared_ptr<zip_t> archive(opened, zip_discard);
  for (int64_t i = 0; i < zip_get_num_entries(opened, 0); ++i) {
    zip_stat_t stat;
    QMILL_REQUIRE(zip_stat_index(opened, i, 0, &stat) == 0,
                  zip_strerror(opened));
    const auto size = static_cast<int64_t>(stat.size);
    arrays[std::string(absl::StripSuffix(stat.name, ".npy"))] = {
        size, [=] { return std::make_unique<ZipStream>(archive, i, size); }};
  }
  return arrays;
}

absl::Status WriteNpz(
    const fs::path& path,
    const std::vector<std::pair<std::string, Tensor>>& arrays) {
  const absl::StatusOr<std::string> bytes =
      Guarded([&] { return Zip(arrays); });
  return bytes.ok() ? WriteFile(path, *bytes)
                    : InContext(bytes.status(), path.string());
}

}  // namespace qmill
