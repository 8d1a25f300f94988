#include <cmath>

#include <arrow/array.h>
#include <arrow/buffer.h>
#include <arrow/extension_type.h>
#include <arrow/io/interfaces.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/base64.h>
#include <arrow/util/key_value_metadata.h>
#include <arrow/util/utf8.h>
#include <arrow/visit_array_inline.h>
#include <parquet/arrow/reader.h>

#include "base/json.h"
#include "data/convert/checked.h"
#include "data/convert/readers.h"

namespace braid::data {
namespace {

constexpr int64_t kRowsAtOnce = 64;

Json value_at(const arrow::Array& array, int64_t index);

template <typename Array>
concept OfBytes = requires(const Array& array) { array.GetString(0); } && !arrow::is_decimal(Array::TypeClass::type_id);

// Turns one element of an array into JSON.
struct Element {
  int64_t index;
  Json value;

  template <typename Array>
  arrow::Status Visit(const Array& array) {
    value = of(array);
    return arrow::Status::OK();
  }

  // Dates, decimals and other types become strings.
  template <typename Array>
  Json of(const Array& array) const {
    return checked(array.GetScalar(index))->ToString();
  }

  template <typename Type>
    requires(arrow::is_integer(Type::type_id))
  Json of(const arrow::NumericArray<Type>& array) const {
    return array.Value(index);
  }
  Json of(const arrow::BooleanArray& array) const { return array.Value(index); }
  Json of(const arrow::DoubleArray& array) const { return real(array.Value(index)); }
  // A float is converted through its shortest decimal form, or 0.1 would become 0.10000000149.
  Json of(const arrow::FloatArray& array) const { return real(std::stod(fmt::to_string(array.Value(index)))); }

  // pandas writes a missing value as NaN.
  static Json real(double number) { return std::isfinite(number) ? Json(number) : Json(); }

  // An image becomes a data URL, and other binary data its size. It must not make the row unreadable, as its column may
  // be ignored.
  template <OfBytes Array>
  Json of(const Array& array) const {
    const std::string_view bytes = array.GetView(index);
    const bool is_text = arrow::is_string(array.type_id()) || arrow::util::ValidateUTF8(bytes);
    const bool is_webp = bytes.starts_with("RIFF") && bytes.size() > 8 && bytes.substr(8).starts_with("WEBP");
    const bool is_image = is_webp || bytes.starts_with("\x89PNG") || bytes.starts_with("\xFF\xD8\xFF");
    if (is_image && bytes.size() <= kMaxRowBytes / 2) return "data:;base64," + arrow::util::base64_encode(bytes);
    return is_text ? Json(bytes) : Json{{"bytes", bytes.size()}};
  }

  template <typename Array>
    requires requires(const Array& array) { array.value_slice(0); }
  Json of(const Array& array) const {
    Json items = Json::array();
    for (int64_t i = 0; i < array.value_length(index); ++i)
      items.push_back(value_at(*array.values(), array.value_offset(index) + i));
    return items;
  }

  // Null members are dropped: Arrow gives every struct in a column all the keys, with null for those that it lacked.
  Json of(const arrow::StructArray& array) const {
    Json object = Json::object();
    for (int i = 0; i < array.num_fields(); ++i) {
      if (Json member = value_at(*array.field(i), index); !member.is_null())
        object[array.struct_type()->field(i)->name()] = std::move(member);
    }
    return object;
  }

  Json of(const arrow::MapArray& array) const {
    Json object = Json::object();
    for (int64_t i = array.value_offset(index); i < array.value_offset(index + 1); ++i) {
      const Json key = value_at(*array.keys(), i);
      object[key.is_string() ? key.get<std::string>() : to_line(key)] = value_at(*array.items(), i);
    }
    return object;
  }

  Json of(const arrow::DictionaryArray& array) const {
    return value_at(*array.dictionary(), array.GetValueIndex(index));
  }

  Json of(const arrow::ExtensionArray& array) const {
    Json stored = value_at(*array.storage(), index);
    if (array.extension_type()->extension_name() != "arrow.json" || !stored.is_string()) return stored;
    return parse_json(stored.get_ref<const std::string&>(), "a column of JSON");
  }
};

Json value_at(const arrow::Array& array, int64_t index) {
  Element element{index};
  if (!array.IsNull(index)) checked(arrow::VisitArrayInline(array, &element));
  return std::move(element.value);
}

// Returns the list of names of each ClassLabel column, from the features that the datasets library stores.
Json class_names_in(const arrow::Schema& schema) {
  const std::string stored = schema.metadata() ? schema.metadata()->Get("huggingface").ValueOr("") : "";
  const Json metadata = Json::parse(stored, nullptr, false);
  const Json::json_pointer features("/info/features");
  Json names = Json::object();
  if (!metadata.contains(features)) return names;
  for (const auto& [column, feature] : metadata[features].items()) {
    if (feature.contains("names") && feature["names"].is_array() && feature.value("_type", Json()) == "ClassLabel")
      names[column] = feature["names"];
  }
  return names;
}

using NextBatch = std::function<std::shared_ptr<arrow::RecordBatch>()>;  // returns null at the end

class BatchReader final : public RecordReader {
 public:
  explicit BatchReader(NextBatch next_batch) : next_batch_(std::move(next_batch)) { arrow::util::InitializeUTF8(); }

  std::optional<Record> next() override {
    for (; !batch_ || index_ == batch_->num_rows(); index_ = 0) {
      batch_ = next_batch_();
      if (!batch_) return std::nullopt;
      if (class_names_.is_null()) class_names_ = class_names_in(*batch_->schema());
    }
    const int64_t index = index_;
    ++index_;
    ++row_number_;
    Json row = Json::object();
    try {
      for (int i = 0; i < batch_->num_columns(); ++i) row[batch_->column_name(i)] = value_at(*batch_->column(i), index);
    } catch (const InputError& error) {
      return Record{row_number_, Record::Kind::fault, error.what()};
    }
    for (const auto& [column, names] : class_names_.items()) {
      const Json label = row.value(column, Json());
      if (!label.is_number_integer()) continue;
      const auto position = label.get<int64_t>();
      row[kClassNamesKey][column] = position >= 0 && position < std::ssize(names) ? names[position] : Json();
    }
    return Record::of(row_number_, Record::Kind::cells, row);
  }

 private:
  NextBatch next_batch_;
  std::shared_ptr<arrow::RecordBatch> batch_;
  Json class_names_;
  int64_t index_ = 0;
  int64_t row_number_ = 0;
};

}  // namespace

std::unique_ptr<RecordReader> read_parquet(const std::shared_ptr<arrow::io::RandomAccessFile>& file) {
  // Without streaming, a whole row group would be in memory at once.
  parquet::ReaderProperties streamed;
  streamed.enable_buffered_stream();
  streamed.set_page_checksum_verification(true);
  parquet::ArrowReaderProperties batched;
  batched.set_pre_buffer(false);
  batched.set_batch_size(kRowsAtOnce);
  batched.set_arrow_extensions_enabled(true);
  parquet::arrow::FileReaderBuilder builder;
  checked(builder.Open(file, streamed));
  const std::shared_ptr<parquet::arrow::FileReader> reader = checked(builder.properties(batched)->Build());
  const std::shared_ptr<arrow::RecordBatchReader> batches = checked(reader->GetRecordBatchReader());
  return std::make_unique<BatchReader>([both = std::pair(reader, batches)] { return checked(both.second->Next()); });
}

// A Feather file is a stream after its signature, and ends with an index that is not needed here.
std::unique_ptr<RecordReader> read_arrow(const std::shared_ptr<arrow::io::RandomAccessFile>& file) {
  constexpr int64_t kSignatureBytes = 8;
  const bool is_feather = checked(file->ReadAt(0, kSignatureBytes))->ToString().starts_with("ARROW1");
  checked(file->Seek(is_feather ? kSignatureBytes : 0));
  return std::make_unique<BatchReader>([batches = checked(arrow::ipc::RecordBatchStreamReader::Open(file))] {
    std::shared_ptr<arrow::RecordBatch> batch = checked(batches->Next());
    // Arrow trusts the offsets in a stream unless it is asked to check them.
    if (batch) checked(batch->ValidateFull());
    return batch;
  });
}

}  // namespace braid::data
