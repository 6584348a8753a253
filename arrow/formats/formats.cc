/* Parquet and Arrow IPC files, by Arrow C++. This is one file because Arrow's
 * headers take most of the time to compile. */
#include <arrow/array/array_binary.h>
#include <arrow/array/util.h>
#include <arrow/io/file.h>
#include <arrow/ipc/writer.h>
#include <arrow/record_batch.h>
#include <fcntl.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/writer.h>

#include <algorithm>
#include <unordered_set>

#include "bridge.h"
#include "guarded.h"

using arrow::Status;
using arrow::Type;

namespace {

/* Appends to the output of the call in progress. Arrow's writers also write
 * when they are destroyed, and that goes nowhere. */
class Output : public arrow::io::OutputStream {
 public:
  void set_target(const file_options_t* target) {
    target_ = target;
  }
  Status Write(const void* bytes, int64_t size) override {
    position_ += size;
    return !target_ || target_->append(target_->data, bytes, size)
               ? Status::OK()
               : Status::OutOfMemory("Out of memory");
  }
  arrow::Result<int64_t> Tell() const override {
    return position_;
  }
  Status Close() override {
    return Status::OK();
  }
  bool closed() const override {
    return false;
  }

 private:
  const file_options_t* target_ = nullptr;
  int64_t position_ = 0;
};

}  // namespace

struct file_s {
  std::shared_ptr<Output> output = std::make_shared<Output>();
  std::unique_ptr<parquet::arrow::FileWriter> parquet;
  std::shared_ptr<arrow::ipc::RecordBatchWriter> ipc;
};

namespace {

std::shared_ptr<arrow::DataType> arrow_type(const vector_t& vector) {
  switch (vector.type) {
    case TR_BOOLEAN:
      return arrow::boolean();
    case TR_INTEGER:
      return vector.precision == 16   ? arrow::int16()
             : vector.precision == 32 ? arrow::int32()
                                      : arrow::int64();
    case TR_DECIMAL:
      return arrow::decimal128(vector.precision, vector.scale);
    case TR_FLOAT32:
      return arrow::float32();
    case TR_FLOAT64:
      return arrow::float64();
    case TR_DATE:
      return arrow::date32();
    case TR_TIME:
      return arrow::time64(arrow::TimeUnit::MICRO);
    case TR_TIMESTAMP:
      return arrow::timestamp(arrow::TimeUnit::MICRO);
    case TR_TIMESTAMPTZ:
      return arrow::timestamp(arrow::TimeUnit::MICRO, "UTC");
    case TR_BINARY:
      return arrow::binary();
    default:
      return arrow::utf8();
  }
}

std::shared_ptr<arrow::Buffer> borrow(const void* bytes, int64_t size) {
  return bytes ? std::make_shared<arrow::Buffer>(
                     static_cast<const uint8_t*>(bytes), size)
               : nullptr;
}

std::shared_ptr<arrow::RecordBatch> to_arrow(const vectors_t& batch) {
  int64_t rows = batch.row_count;
  arrow::FieldVector fields;
  arrow::ArrayDataVector arrays;

  for (const vector_t& vector : std::span(batch.columns, batch.column_count)) {
    bool has_bytes = vector.type == TR_TEXT || vector.type == TR_BINARY;
    arrow::BufferVector buffers = {
        borrow(vector.validity, (rows + 7) / 8),
        borrow(vector.values,
               ((rows + has_bytes) * vector_bits(&vector) + 7) / 8)};

    if (has_bytes) {
      buffers.push_back(borrow(
          vector.bytes, static_cast<const int32_t*>(vector.values)[rows]));
    }
    fields.push_back(arrow::field(vector.name, arrow_type(vector)));
    arrays.push_back(
        arrow::ArrayData::Make(fields.back()->type(), rows, buffers));
  }
  return arrow::RecordBatch::Make(arrow::schema(fields), rows, arrays);
}

/* Encodings are chosen from so many values of a file's first row group. */
constexpr int64_t sample_size = 1024;

/* The share of a sample's texts that are distinct; 1 if it has none. */
double distinct_share(const arrow::StringArray& texts) {
  std::unordered_set<std::string_view> distinct;
  double count = 0;

  for (int64_t i = 0; i < texts.length();
       i += 1 + texts.length() / sample_size) {
    if (texts.IsValid(i)) {
      distinct.insert(texts.GetView(i));
      count++;
    }
  }
  return count ? static_cast<double>(distinct.size()) / count : 1;
}

/* zstd --fast=131072 --compress-literals: Huffman coding, and next to no search
 * for repeats. */
std::shared_ptr<arrow::util::CodecOptions> zstd_without_search() {
  constexpr int literal_compression = 1002; /* ZSTD_c_literalCompressionMode */
  constexpr int enable = 1;
  constexpr int fastest_level = -131072;
  auto options = std::make_shared<arrow::util::ZstdCodecOptions>();

  options->compression_level = fastest_level;
  options->compression_context_params = {{literal_compression, enable}};
  return options;
}

arrow::Result<int64_t> zstd_size(const uint8_t* bytes, int64_t size,
                                 const arrow::util::CodecOptions& options) {
  ARROW_ASSIGN_OR_RAISE(
      auto zstd, arrow::util::Codec::Create(arrow::Compression::ZSTD, options));
  ARROW_ASSIGN_OR_RAISE(
      auto out,
      arrow::AllocateBuffer(zstd->MaxCompressedLen(size, bytes), pool()));
  return zstd->Compress(size, bytes, out->size(), out->mutable_data());
}

/* Whether zstd's search for repeats gains nothing in a sample of the values, as
 * in random UUIDs and hashes. False if they are too few to tell. */
bool is_random(const arrow::BinaryArray& values) {
  constexpr int64_t min_size = 4 << 10;
  constexpr int64_t max_size = 64 << 10;
  int64_t size = std::min<int64_t>(values.total_values_length() / 16, max_size);

  if (size < min_size) {
    return false;
  }

  auto usual = zstd_size(values.raw_data(), size, arrow::util::CodecOptions());
  auto without_search =
      zstd_size(values.raw_data(), size, *zstd_without_search());
  return usual.ok() && without_search.ok() && *without_search <= *usual;
}

/* Plain values and the codec suit most columns. The exceptions are each both
 * faster and about as small or smaller:
 * - A dictionary, for text that often repeats. Elsewhere it doubles the time.
 * - No search for repeats in random text whose values are all distinct.
 * The delta encodings are left out, since some engines cannot read them. */
void choose_encodings(const arrow::RecordBatch& batch,
                      arrow::Compression::type codec,
                      parquet::WriterProperties::Builder* properties) {
  constexpr double max_dictionary_share = 0.25;

  properties->disable_dictionary();
  for (int i = 0; i < batch.num_columns(); i++) {
    if (batch.column(i)->type_id() != Type::STRING) {
      continue;
    }

    const auto& texts =
        static_cast<const arrow::StringArray&>(*batch.column(i));
    double distinct = distinct_share(texts);

    if (distinct < max_dictionary_share) {
      properties->enable_dictionary(batch.column_name(i));
    } else if (distinct == 1 && codec == arrow::Compression::ZSTD &&
               is_random(texts)) {
      properties->codec_options(batch.column_name(i), zstd_without_search());
    }
  }
}

/* Small enough to stay in the processor's cache until it is compressed. */
constexpr int64_t page_size = 256 << 10;

/* Rows that fill a page of the widest column. Arrow copies a page each time
 * that it grows, so it should get them in one piece. */
int64_t rows_per_page(const vectors_t& vectors) {
  int64_t rows = parquet::kDefaultMaxRowsPerPage;

  for (const vector_t& vector :
       std::span(vectors.columns, vectors.column_count)) {
    if (vector.type == TR_TEXT || vector.type == TR_BINARY) {
      int64_t bytes =
          static_cast<const int32_t*>(vector.values)[vectors.row_count];

      rows = std::min(rows, 1 + page_size * vectors.row_count / (bytes + 1));
    }
  }
  return rows;
}

Status begin_parquet(file_t* file, const vectors_t& vectors,
                     const arrow::RecordBatch& batch, const char* compression) {
  parquet::WriterProperties::Builder properties;
  auto codec = arrow::Compression::UNCOMPRESSED;

  if (compression && strcmp(compression, "none") != 0) {
    ARROW_ASSIGN_OR_RAISE(codec,
                          arrow::util::Codec::GetCompressionType(compression));
  }
  /* Version 1 pages are what Spark writes, and so what every engine reads. */
  properties.memory_pool(pool())
      ->data_page_version(parquet::ParquetDataPageVersion::V1)
      ->compression(codec)
      ->data_pagesize(page_size)
      ->write_batch_size(rows_per_page(vectors))
      ->enable_store_decimal_as_integer()
      ->enable_page_checksum();
  choose_encodings(batch, codec, &properties);
  return parquet::arrow::FileWriter::Open(*batch.schema(), pool(), file->output,
                                          properties.build())
      .Value(&file->parquet);
}

Status write_parquet(file_t* file, const vectors_t& vectors,
                     const arrow::RecordBatch& batch, const char* compression) {
  if (!file->parquet) {
    ARROW_RETURN_NOT_OK(begin_parquet(file, vectors, batch, compression));
  }
  ARROW_RETURN_NOT_OK(file->parquet->NewRowGroup());
  for (const auto& column : batch.columns()) {
    ARROW_RETURN_NOT_OK(file->parquet->WriteColumnChunk(*column));
  }
  return Status::OK();
}

Status write_ipc(file_t* file, const arrow::RecordBatch& batch) {
  if (!file->ipc) {
    auto options = arrow::ipc::IpcWriteOptions::Defaults();

    options.memory_pool = pool();
    ARROW_ASSIGN_OR_RAISE(
        file->ipc,
        arrow::ipc::MakeFileWriter(file->output, batch.schema(), options));
  }
  return file->ipc->WriteRecordBatch(batch);
}

int write_batch(file_t** file, const file_options_t* options,
                const vectors_t* vectors, tr_error_t* error) {
  return guarded(error, [&] {
    auto batch = to_arrow(*vectors);

    *file = *file ? *file : new file_t;
    (*file)->output->set_target(options);
    return options->ipc
               ? write_ipc(*file, *batch)
               : write_parquet(*file, *vectors, *batch, options->compression);
  });
}

int finish_file(file_t* file, const file_options_t* options,
                tr_error_t* error) {
  file->output->set_target(options);
  return guarded(error, [&] {
    return file->ipc ? file->ipc->Close() : file->parquet->Close();
  });
}

void free_file(file_t* file) {
  if (file) {
    file->output->set_target(nullptr);
  }
  delete file;
}

/* Sets the vector's type, precision and scale. */
bool describe(const arrow::DataType& type, vector_t* vector) {
  static const std::pair<Type::type, tr_type_t> types[] = {
      {Type::BOOL, TR_BOOLEAN},  {Type::INT8, TR_INTEGER},
      {Type::INT16, TR_INTEGER}, {Type::INT32, TR_INTEGER},
      {Type::INT64, TR_INTEGER}, {Type::DECIMAL128, TR_DECIMAL},
      {Type::FLOAT, TR_FLOAT32}, {Type::DOUBLE, TR_FLOAT64},
      {Type::DATE32, TR_DATE},   {Type::TIME64, TR_TIME},
      {Type::STRING, TR_TEXT},   {Type::TIMESTAMP, TR_TIMESTAMP},
      {Type::BINARY, TR_BINARY}};

  for (auto [id, ours] : types) {
    if (id != type.id()) {
      continue;
    }
    vector->type = ours;
    if (ours == TR_INTEGER) {
      vector->precision = type.bit_width();
    } else if (ours == TR_DECIMAL) {
      const auto& decimal = static_cast<const arrow::DecimalType&>(type);

      vector->precision = decimal.precision();
      vector->scale = decimal.scale();
    } else if (ours == TR_TIME) {
      vector->scale = 3 * static_cast<const arrow::TimeType&>(type).unit();
    } else if (ours == TR_TIMESTAMP) {
      const auto& timestamp = static_cast<const arrow::TimestampType&>(type);

      vector->type = timestamp.timezone().empty() ? ours : TR_TIMESTAMPTZ;
      vector->scale = 3 * timestamp.unit();
    }
    return true;
  }
  return false;
}

Status pass_on(const arrow::RecordBatch& batch, vectors_cb take, void* data,
               tr_error_t* error) {
  std::vector<vector_t> vectors(batch.num_columns());

  for (int i = 0; i < batch.num_columns(); i++) {
    const arrow::ArrayData& array = *batch.column_data()[i];
    vector_t* vector = &vectors[i];

    vector->name = batch.column_name(i).c_str();
    if (!describe(*array.type, vector)) {
      return Status::TypeError("Column \"" + batch.column_name(i) +
                               "\" has the unsupported type " +
                               array.type->ToString());
    }
    vector->first = array.offset;
    vector->validity = array.GetValues<uint8_t>(0, 0);
    vector->values = array.GetValues<uint8_t>(1, 0);
    if (array.buffers.size() > 2) {
      vector->bytes = array.GetValues<uint8_t>(2, 0);
    }
  }

  vectors_t taken = {vectors.data(), vectors.size(), batch.num_rows()};
  return take(data, &taken, error) == 0 ? Status::OK() : Status::Cancelled("");
}

Status read_group(parquet::arrow::FileReader* reader, int group,
                  const std::vector<int>& columns, vectors_cb take, void* data,
                  tr_error_t* error) {
  ARROW_ASSIGN_OR_RAISE(auto batches,
                        reader->GetRecordBatchReader({group}, columns));
  std::shared_ptr<arrow::RecordBatch> batch;

  ARROW_RETURN_NOT_OK(batches->ReadNext(&batch));
  while (batch) {
    ARROW_RETURN_NOT_OK(pass_on(*batch, take, data, error));
    ARROW_RETURN_NOT_OK(batches->ReadNext(&batch));
  }
  return Status::OK();
}

arrow::Result<std::unique_ptr<parquet::arrow::FileReader>> open_parquet(
    int fd) {
  constexpr int64_t batch_rows = 4096;
  parquet::ReaderProperties properties(pool());
  parquet::ArrowReaderProperties arrow_properties;
  parquet::arrow::FileReaderBuilder builder;

  properties.set_page_checksum_verification(true);
  properties.enable_buffered_stream();
  arrow_properties.set_pre_buffer(false);
  arrow_properties.set_batch_size(batch_rows);
  /* Spark's timestamps. In nanoseconds, early and late ones would overflow. */
  arrow_properties.set_coerce_int96_timestamp_unit(arrow::TimeUnit::MICRO);
  ARROW_ASSIGN_OR_RAISE(auto input, arrow::io::ReadableFile::Open(
                                        fcntl(fd, F_DUPFD_CLOEXEC, 0), pool()));
  ARROW_RETURN_NOT_OK(builder.Open(input, properties));
  return builder.memory_pool(pool())->properties(arrow_properties)->Build();
}

Status read_file(int fd, const char* const* names, vectors_cb take, void* data,
                 tr_error_t* error) {
  ARROW_ASSIGN_OR_RAISE(auto reader, open_parquet(fd));
  const auto* schema = reader->parquet_reader()->metadata()->schema();
  std::vector<int> columns;

  for (int i = 0; !names && i < schema->num_columns(); i++) {
    columns.push_back(i);
  }
  for (; names && *names; names++) {
    if (int index = schema->ColumnIndex(*names); index >= 0) {
      columns.push_back(index);
    }
  }
  for (int group = 0; group < reader->num_row_groups(); group++) {
    ARROW_RETURN_NOT_OK(
        read_group(reader.get(), group, columns, take, data, error));
  }
  return Status::OK();
}

int read_parquet(int fd, const char* const* names, vectors_cb take, void* data,
                 tr_error_t* error) {
  return guarded(error,
                 [&] { return read_file(fd, names, take, data, error); });
}

}  // namespace

extern "C" __attribute__((visibility("default")))
const bridge_t tailrace_arrow = {write_batch, finish_file, free_file,
                                 read_parquet};
