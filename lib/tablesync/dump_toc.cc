#include "lib/tablesync/dump_toc.h"

#include <cstdint>
#include <cstdlib>
#include <optional>

#include "absl/strings/str_format.h"
#include "lib/base/status.h"

namespace pgbarge::tablesync {
namespace {

// The minor versions of format 1 that pg_dump 14 to 18 write.
constexpr int kOldestFormat = 14;
constexpr int kCompressionByte = 15;
constexpr int kRelationKinds = 16;
constexpr int kNewestFormat = 16;

constexpr int kPostDataSection = 4;

// Past the end, all reads as empty.
class Reader {
 public:
  explicit Reader(absl::string_view bytes) : rest_(bytes) {}

  bool overran() const { return overran_; }

  absl::string_view Bytes(size_t count) {
    overran_ |= count > rest_.size();
    const absl::string_view bytes = rest_.substr(0, count);
    rest_.remove_prefix(bytes.size());
    return bytes;
  }
  int Byte() {
    const absl::string_view byte = Bytes(1);
    return byte.empty() ? 0 : static_cast<unsigned char>(byte[0]);
  }
  // A sign, and then the magnitude, least significant byte first.
  int64_t Int() {
    const bool is_negative = Byte() != 0;
    int64_t value = 0;
    for (int i = 0; i < kIntSize; ++i) value |= int64_t{Byte()} << (8 * i);
    return is_negative ? -value : value;
  }
  std::optional<std::string> NullableText() {
    const int64_t size = Int();
    if (size < 0 || overran_) return std::nullopt;
    return std::string(Bytes(size));
  }
  std::string Text() { return NullableText().value_or(""); }
  Oid ObjectId() { return static_cast<Oid>(std::strtoul(Text().c_str(), nullptr, 10)); }

  static constexpr int kIntSize = 4;

 private:
  absl::string_view rest_;
  bool overran_ = false;
};

TocEntry ReadEntry(Reader& reader, int format, int offset_size) {
  TocEntry entry = {.id = static_cast<int>(reader.Int())};
  reader.Int();  // Whether it has data.
  entry.address = {reader.ObjectId(), reader.ObjectId()};
  entry.tag = reader.Text();
  entry.type = reader.Text();
  entry.follows_data = reader.Int() == kPostDataSection;
  entry.sql = reader.Text();
  entry.drop_sql = reader.Text();
  reader.Text();  // The COPY statement.
  entry.schema = reader.Text();
  entry.tablespace = reader.Text();
  entry.access_method = reader.Text();
  if (format >= kRelationKinds) reader.Int();
  entry.owner = reader.Text();
  reader.Text();  // WITH OIDS.
  while (const std::optional<std::string> id = reader.NullableText()) {
    entry.dependencies.push_back(static_cast<int>(std::strtol(id->c_str(), nullptr, 10)));
  }
  reader.Bytes(1 + offset_size);  // Where its data is.
  return entry;
}

}  // namespace

absl::StatusOr<std::vector<TocEntry>> ReadArchive(absl::string_view bytes) {
  constexpr const char* kHint = "Give pg_dump 14 to 18 as --pg-dump.";
  Reader reader(bytes);
  if (reader.Bytes(5) != "PGDMP") return Refusal("pg_dump did not write an archive", kHint);
  const int major = reader.Byte();
  const int format = reader.Byte();
  reader.Byte();  // The revision.
  if (major != 1 || format < kOldestFormat || format > kNewestFormat ||
      reader.Byte() != Reader::kIntSize) {
    return Refusal(absl::StrFormat("cannot read pg_dump's archive format %d.%d", major, format),
                   kHint);
  }
  const int offset_size = reader.Byte();
  reader.Byte();  // The kind of archive.
  format >= kCompressionByte ? reader.Byte() : reader.Int();
  for (int field = 0; field < 7; ++field) reader.Int();   // The time.
  for (int field = 0; field < 3; ++field) reader.Text();  // The database, and both versions.

  std::vector<TocEntry> entries;
  for (int64_t left = reader.Int(); left > 0 && !reader.overran(); --left) {
    entries.push_back(ReadEntry(reader, format, offset_size));
  }
  if (reader.overran()) return Refusal("pg_dump's archive is cut short", kHint);
  return entries;
}

}  // namespace pgbarge::tablesync
