// Rows and their values as C++ types, whether they arrived in text or in binary.
//
// Row and Value are views, cheap to copy. They, and every string_view that they return, last only
// as long as the Change that they came from. They change nothing, so any thread may read them.
#ifndef PGBARGE_LIB_CDC_VALUE_H_
#define PGBARGE_LIB_CDC_VALUE_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/civil_time.h"
#include "absl/time/time.h"
#include "lib/cdc/table.h"
#include "proto_decode/tuple.h"

namespace pgbarge::cdc {

class Array;

class Value {
 public:
  // Null if Row::operator[] found no such column.
  const Column* column() const { return column_; }

  bool is_null() const { return column_ != nullptr && sent_.kind == proto::Value::Kind::kNull; }
  // A large (TOASTed) value that an update left as it was, and so did not send. It is not NULL:
  // keep the one that you have.
  bool is_unchanged() const { return sent_.kind == proto::Value::Kind::kUnchangedToast; }

  // The value as it arrived: PostgreSQL's text form for any type, unless is_binary(). Empty for a
  // NULL or unchanged value.
  absl::string_view bytes() const { return sent_.bytes; }
  bool is_binary() const { return sent_.kind == proto::Value::Kind::kBinary; }

  // The errors of these accessors name the column:
  //   InvalidArgument     it has another type (see ValueType), or is not in the row
  //   NotFound            the value is NULL
  //   FailedPrecondition  the value is unchanged
  //   DataLoss            the value is malformed

  absl::StatusOr<bool> AsBool() const;
  absl::StatusOr<int64_t> AsInt() const;    // Also for an oid.
  absl::StatusOr<double> AsDouble() const;  // For real too.
  // Returns the exact decimal text, as in "-12.50", "NaN" or "Infinity".
  absl::StatusOr<std::string> AsNumeric() const;
  // Reads a text column. It also returns the text form of a type that has no accessor, unless that
  // arrived in binary.
  absl::StatusOr<absl::string_view> AsText() const;
  absl::StatusOr<std::string> AsBytes() const;
  absl::StatusOr<std::array<uint8_t, 16>> AsUuid() const;
  absl::StatusOr<absl::string_view> AsJson() const;  // For jsonb too.
  // The infinities are CivilDay::max() and min(). Year 0 is 1 BC.
  absl::StatusOr<absl::CivilDay> AsDate() const;
  absl::StatusOr<absl::Duration> AsTimeOfDay() const;
  // A timestamp without time zone is read as a time in `zone`. The infinities are InfiniteFuture()
  // and InfinitePast().
  absl::StatusOr<absl::Time> AsTime(absl::TimeZone zone = absl::UTCTimeZone()) const;
  // Reads an array of any type that has an accessor.
  absl::StatusOr<Array> AsArray() const;

 private:
  friend class Row;

  Value(const Column* column, proto::Value sent, bool is_element = false)
      : column_(column), sent_(sent), is_element_(is_element) {}

  // Checks that there is a value, and that `fits` holds for its type.
  absl::Status Check(const char* wanted, bool fits) const;
  bool Is(ValueType type) const;
  // Calls Check(), and then parses the value with `text` or `binary`, according to its format.
  template <typename T, typename Text, typename Binary>
  absl::StatusOr<T> Read(const char* wanted, bool fits, Text text, Binary binary) const;

  const Column* column_;
  proto::Value sent_;
  bool is_element_;
  std::shared_ptr<const std::string> missing_name_;
};

// The value of an array column. Its elements are valid as long as both the Array and the Change
// are.
class Array {
 public:
  // The length of each dimension, outermost first; none for an empty array. Lower bounds are not
  // kept.
  const std::vector<size_t>& dimensions() const { return dimensions_; }

  // All elements, with the last dimension varying fastest.
  size_t size() const { return elements_.size(); }
  const Value& operator[](size_t index) const { return elements_[index]; }
  std::vector<Value>::const_iterator begin() const { return elements_.begin(); }
  std::vector<Value>::const_iterator end() const { return elements_.end(); }

 private:
  friend class Value;

  std::vector<size_t> dimensions_;
  std::vector<Value> elements_;
  std::shared_ptr<const std::string> unescaped_;
};

// Values in the order of their table's columns.
class Row {
 public:
  class Iterator {
   public:
    using iterator_category = std::input_iterator_tag;
    using value_type = Value;
    using difference_type = std::ptrdiff_t;
    using pointer = void;
    using reference = Value;

    Value operator*() const { return {column_, *at_}; }
    Iterator& operator++() {
      ++column_;
      ++at_;
      SkipNonKeyColumns();
      return *this;
    }
    bool operator==(const Iterator& other) const { return at_ == other.at_; }

   private:
    friend class Row;

    Iterator(const Row& row, proto::Tuple::Iterator at)
        : column_(row.columns_), at_(at), end_(row.tuple_.end()), keys_only_(row.keys_only_) {
      SkipNonKeyColumns();
    }
    void SkipNonKeyColumns() {
      for (; keys_only_ && at_ != end_ && !column_->is_key; ++column_) ++at_;
    }

    const Column* column_;
    proto::Tuple::Iterator at_;
    proto::Tuple::Iterator end_;
    bool keys_only_;
  };

  Row() = default;

  Iterator begin() const { return {*this, tuple_.begin()}; }
  Iterator end() const { return {*this, tuple_.end()}; }
  bool empty() const { return begin() == end(); }

  // Returns the value of the named column. Searches from the first column on, so iterate to read
  // all of a wide row. If the row has no such column, every accessor of the value says so.
  Value operator[](absl::string_view column) const;

 private:
  friend struct Change;

  Row(const Table& table, proto::Tuple tuple, bool keys_only)
      : columns_(table.columns.data()), tuple_(tuple), keys_only_(keys_only) {}

  const Column* columns_ = nullptr;
  proto::Tuple tuple_;
  bool keys_only_ = false;
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_VALUE_H_
