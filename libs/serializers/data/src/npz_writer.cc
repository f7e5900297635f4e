#include <unistd.h>
#include <zip.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "npy.h"
#include "qmill/ir/file.h"
#include "qmill/serializers/data/data.h"

namespace qmill {
namespace {

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

// It has no name, so nothing is left of it however the process ends.
absl::StatusOr<File> TemporaryFile() {
  File file(std::tmpfile(), std::fclose);
  QMILL_REQUIRE(file != nullptr,
                "cannot make a temporary file: ", std::strerror(errno));
  return file;
}

// An array's header, and where its rows lie in the file that all arrays share.
struct Entry {
  std::string name;
  TensorType type;
  int descriptor;
  std::vector<std::pair<int64_t, int64_t>> extents;  // Offsets and sizes.

  std::string header;
  size_t next = 0;
  int64_t within = 0;

  int64_t Read(char* to, int64_t count) {
    if (!header.empty()) {
      const size_t taken = header.copy(to, count);
      header.erase(0, taken);
      return taken;
    }
    if (next == extents.size()) return 0;
    const auto [offset, size] = extents[next];
    const int64_t taken =
        pread(descriptor, to, std::min(count, size - within), offset + within);
    within += taken;
    if (within == size) {
      ++next;
      within = 0;
    }
    return taken;
  }
};

zip_int64_t NoteError(void* data) {
  const int codes[] = {ZIP_ER_WRITE, errno};
  std::memcpy(data, codes, sizeof codes);
  return sizeof codes;
}

zip_int64_t ServeEntry(void* state, void* data, zip_uint64_t length,
                       zip_source_cmd_t command) {
  Entry& entry = *static_cast<Entry*>(state);
  switch (command) {
    case ZIP_SOURCE_SUPPORTS:
      return ZIP_SOURCE_SUPPORTS_READABLE;
    case ZIP_SOURCE_READ:
      return entry.Read(static_cast<char*>(data), length);
    case ZIP_SOURCE_STAT:
      zip_stat_init(static_cast<zip_stat_t*>(data));
      return sizeof(zip_stat_t);
    case ZIP_SOURCE_ERROR:
      return NoteError(data);
    default:
      return 0;
  }
}

// A new archive in a file. libzip's own would leave its draft after a signal.
zip_int64_t ServeArchive(void* state, void* data, zip_uint64_t length,
                         zip_source_cmd_t command) {
  auto* file = static_cast<std::FILE*>(state);
  switch (command) {
    case ZIP_SOURCE_SUPPORTS:
      return ZIP_SOURCE_SUPPORTS_WRITABLE;
    case ZIP_SOURCE_WRITE:
      return std::fwrite(data, 1, length, file) == length
                 ? static_cast<zip_int64_t>(length)
                 : -1;
    case ZIP_SOURCE_SEEK_WRITE: {
      const auto& seek = *static_cast<zip_source_args_seek_t*>(data);
      return fseeko(file, seek.offset, seek.whence);
    }
    case ZIP_SOURCE_TELL_WRITE:
      return ftello(file);
    case ZIP_SOURCE_COMMIT_WRITE:
      return std::fflush(file);
    case ZIP_SOURCE_ERROR:
      return NoteError(data);
    default:
      return 0;
  }
}

absl::Status Zip(std::vector<Entry>& entries, std::FILE* file) {
  QMILL_REQUIRE(!entries.empty(), "there are no arrays to write");
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive(
      zip_open_from_source(
          zip_source_function_create(ServeArchive, file, nullptr), ZIP_TRUNCATE,
          nullptr),
      zip_discard);
  QMILL_REQUIRE(archive != nullptr, "cannot start an archive");
  for (Entry& entry : entries) {
    entry.header = NpyHeader(entry.type);
    entry.next = 0;
    zip_source_t* source =
        zip_source_function(archive.get(), ServeEntry, &entry);
    const int64_t index = zip_file_add(
        archive.get(), (entry.name + ".npy").c_str(), source, ZIP_FL_ENC_GUESS);
    if (index < 0) zip_source_free(source);
    QMILL_REQUIRE(index >= 0, "array '", entry.name,
                  "': ", zip_strerror(archive.get()));
    zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0);
    // 1 January 1980, so that equal results are equal files.
    zip_file_set_dostime(archive.get(), index, 0, 1 << 5 | 1, 0);
  }
  QMILL_REQUIRE(zip_close(archive.get()) == 0, zip_strerror(archive.get()));
  std::ignore = archive.release();
  return absl::OkStatus();
}

}  // namespace

struct NpzWriter::Spool {
  File file{nullptr, std::fclose};
  int64_t size = 0;
  std::vector<Entry> entries;
  std::map<std::string, size_t> places;
};

NpzWriter::NpzWriter() : spool_(std::make_unique<Spool>()) {}
NpzWriter::~NpzWriter() = default;

absl::Status NpzWriter::Append(const std::string& name, const Tensor& rows) {
  Spool& spool = *spool_;
  if (spool.file == nullptr) {
    QMILL_ASSIGN_OR_RETURN(spool.file, TemporaryFile());
  }
  const Tensor stored = InNumpyType(rows);
  const auto [place, is_new] =
      spool.places.try_emplace(name, spool.entries.size());
  if (is_new)
    spool.entries.push_back({name, stored.type(), fileno(spool.file.get())});
  Entry& entry = spool.entries[place->second];
  if (!is_new) {
    TensorType expected = stored.type();
    if (expected.rank() > 0 && entry.type.rank() > 0)
      expected.shape[0] = entry.type.shape[0];
    QMILL_REQUIRE(expected.rank() > 0 && expected == entry.type, "array '",
                  name, "' cannot continue with ", ToString(rows.type()));
    entry.type.shape[0] += rows.shape()[0];
  }
  const absl::string_view bytes = stored.bytes();
  if (bytes.empty()) return absl::OkStatus();
  QMILL_REQUIRE(
      std::fwrite(bytes.data(), bytes.size(), 1, spool.file.get()) == 1,
      "cannot write a temporary file: ", std::strerror(errno));
  if (entry.extents.empty() ||
      entry.extents.back().first + entry.extents.back().second != spool.size)
    entry.extents.emplace_back(spool.size, 0);
  entry.extents.back().second += std::ssize(bytes);
  spool.size += std::ssize(bytes);
  return absl::OkStatus();
}

absl::Status NpzWriter::Save(const std::filesystem::path& path) {
  QMILL_REQUIRE(spool_->file == nullptr || std::fflush(spool_->file.get()) == 0,
                "cannot write a temporary file: ", std::strerror(errno));
  QMILL_ASSIGN_OR_RETURN(const File archive, TemporaryFile());
  QMILL_RETURN_IF_ERROR(
      InContext(Zip(spool_->entries, archive.get()), path.string()));
  return WriteFileInParts(path, [&](const ByteSink& sink) {
    std::string part(1 << 16, '\0');
    for (int64_t at = 0;;) {
      const int64_t size =
          pread(fileno(archive.get()), part.data(), part.size(), at);
      if (size <= 0) return size == 0;
      if (!sink({part.data(), static_cast<size_t>(size)})) return false;
      at += size;
    }
  });
}

absl::Status WriteNpz(
    const std::filesystem::path& path,
    const std::vector<std::pair<std::string, Tensor>>& arrays) {
  return Guarded([&]() -> absl::Status {
    NpzWriter writer;
    for (const auto& [name, array] : arrays) {
      QMILL_REQUIRE(
          std::ranges::count(arrays, name,
                             &std::pair<std::string, Tensor>::first) == 1,
          path.string(), ": array '", name, "' is given twice");
      QMILL_RETURN_IF_ERROR(writer.Append(name, array));
    }
    return writer.Save(path);
  });
}

}  // namespace qmill
