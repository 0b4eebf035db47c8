// The column values of a row in a pgoutput message (TupleData), as views over the message's bytes.
#ifndef PGBARGE_PROTO_DECODE_TUPLE_H_
#define PGBARGE_PROTO_DECODE_TUPLE_H_

#include <cstddef>
#include <cstdint>
#include <iterator>

#include "absl/strings/string_view.h"

namespace pgbarge::proto {

// One column of a row. `bytes` borrows from the message.
struct Value {
  enum class Kind : char {
    kNull = 'n',
    kUnchangedToast = 'u',  // Left as it was by an update, and not sent. It is not NULL.
    kText = 't',
    kBinary = 'b',
  };

  bool has_bytes() const { return kind == Kind::kText || kind == Kind::kBinary; }

  Kind kind = Kind::kNull;
  absl::string_view bytes;
};

// The values of a row, in the order of its Relation's columns. A view: it is valid as long as the
// message's bytes are. Only the decoder makes non-empty ones, so iterating cannot fail.
class Tuple {
 public:
  class Iterator {
   public:
    using iterator_category = std::input_iterator_tag;
    using value_type = Value;
    using difference_type = std::ptrdiff_t;
    using pointer = void;
    using reference = Value;

    Value operator*() const {
      Value value = {.kind = static_cast<Value::Kind>(*at_)};
      if (value.has_bytes()) {
        const auto byte = [&](int i) { return uint32_t{static_cast<unsigned char>(at_[i])}; };
        value.bytes = {at_ + 5, byte(1) << 24 | byte(2) << 16 | byte(3) << 8 | byte(4)};
      }
      return value;
    }
    Iterator& operator++() {
      const Value value = **this;
      at_ += value.has_bytes() ? 5 + value.bytes.size() : 1;
      return *this;
    }
    bool operator==(const Iterator&) const = default;

   private:
    friend class Tuple;
    explicit Iterator(const char* at) : at_(at) {}

    const char* at_;
  };

  Tuple() = default;

  // The number of columns.
  size_t size() const { return size_; }
  Iterator begin() const { return Iterator(bytes_.data()); }
  Iterator end() const { return Iterator(bytes_.data() + bytes_.size()); }

  // To keep a tuple beyond its message: CopyTo() writes byte_size() bytes and views those.
  size_t byte_size() const { return bytes_.size(); }
  Tuple CopyTo(char* storage) const {
    return {{storage, bytes_.copy(storage, bytes_.size())}, size_};
  }

 private:
  friend class Cursor;
  Tuple(absl::string_view bytes, size_t size) : bytes_(bytes), size_(size) {}

  absl::string_view bytes_;
  size_t size_ = 0;
};

}  // namespace pgbarge::proto

#endif  // PGBARGE_PROTO_DECODE_TUPLE_H_
