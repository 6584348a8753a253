#include <inttypes.h>
#include <unistd.h>

#include <tailrace/arrow/reader.h>
#include <tailrace/arrow/writer.h>

#include "formats.h"

enum { SEQUENCE, VERSION, OPERATION, KEY_REST, EXTRA_COUNT };

typedef struct {
  tr_arrow_writer_t* arrow;
  const tr_stream_t* stream;
  int64_t unit; /* Times are cut to a multiple of so many ticks. */
  bool has_key_rest;
} writer_t;

static bool is_time_in_key(const tr_column_t* column) {
  return column->key_ordinal &&
         (column->type == TR_TIME || column->type == TR_TIMESTAMP ||
          column->type == TR_TIMESTAMPTZ);
}

static void writer_free(void* self) {
  writer_t* writer = self;

  tr_arrow_writer_free(writer->arrow);
  free(writer);
}

static void* writer_new(const tr_format_t* format, const tr_stream_t* stream,
                        const char* compression) {
  static const tr_column_t extra[] = {
      [SEQUENCE] = {TR_SEQUENCE_COLUMN, TR_INTEGER},
      [VERSION] = {TR_VERSION_COLUMN, TR_INTEGER},
      [OPERATION] = {TR_OPERATION_COLUMN, TR_TEXT},
      [KEY_REST] = {TR_KEY_REST_COLUMN, TR_TEXT}};
  writer_t* writer = malloc(sizeof(*writer));

  if (!writer) {
    return NULL;
  }
  *writer = (writer_t){.stream = stream, .unit = TR_TICKS_PER_SECOND};
  for (int i = 0; i < format->fraction_digits; i++) {
    writer->unit /= 10;
  }
  for (size_t i = 0; i < stream->data_count; i++) {
    writer->has_key_rest |= is_time_in_key(&stream->columns[i]) &&
                            stream->columns[i].scale > format->fraction_digits;
  }
  writer->arrow = tr_arrow_writer_new(&(tr_arrow_options_t){
      TR_ARROW_PARQUET, compression ? compression : "zstd", format, stream,
      extra, writer->has_key_rest ? EXTRA_COUNT : KEY_REST});
  if (!writer->arrow) {
    writer_free(writer);
    return NULL;
  }
  return writer;
}

/* The core refuses two rows whose keys are the same once cut. But a row may
 * follow one that is deleted later, so the place in the key and the lost ticks
 * of each time keep the two apart. Returns the size of that text. */
static size_t append_key_rest(const writer_t* writer, const tr_value_t* row,
                              tr_buffer_t* out) {
  const tr_stream_t* stream = writer->stream;
  size_t start = out->size;

  for (size_t i = 0; i < stream->data_count; i++) {
    if (is_time_in_key(&stream->columns[i]) && row[i].presence == TR_PRESENT &&
        row[i].time.ticks % writer->unit) {
      tr_buffer_printf(out, "%s%d:%" PRId64, out->size > start ? " " : "",
                       stream->columns[i].key_ordinal,
                       row[i].time.ticks % writer->unit);
    }
  }
  return out->size - start;
}

/* Their text goes into `texts`. Returns false if out of memory. */
static bool fill_key_rests(const writer_t* writer, const tr_batch_t* rows,
                           tr_value_t* extra, tr_buffer_t* texts) {
  for (size_t i = 0; i < rows->row_count; i++) {
    size_t size = append_key_rest(writer, tr_batch_row(rows, i), texts);

    extra[i * EXTRA_COUNT + KEY_REST] =
        (tr_value_t){.bytes.size = size, size ? TR_PRESENT : TR_NULL};
  }

  /* Pointers are set last, since the buffer moves as it grows. */
  const char* text = tr_buffer_text(texts);
  for (size_t i = 0; text && i < rows->row_count; i++) {
    tr_value_t* value = &extra[i * EXTRA_COUNT + KEY_REST];

    value->bytes.data = (const uint8_t*)text;
    text += value->bytes.size;
  }
  return text != NULL;
}

/* Returns the values of the extra columns for the caller to free, or NULL. */
static tr_value_t* extra_values(const writer_t* writer, const tr_batch_t* rows,
                                int64_t sequence) {
  size_t width = writer->has_key_rest ? EXTRA_COUNT : KEY_REST;
  tr_value_t* extra = malloc(rows->row_count * width * sizeof(*extra));

  for (size_t i = 0; extra && i < rows->row_count; i++) {
    const char* operation = tr_operation_names[rows->operations[i]];
    tr_value_t* row = extra + i * width;

    row[SEQUENCE] = (tr_value_t){.integer = sequence++, TR_PRESENT};
    row[VERSION] = (tr_value_t){.integer = rows->version, TR_PRESENT};
    row[OPERATION] = (tr_value_t){
        .bytes = {(const uint8_t*)operation, strlen(operation)}, TR_PRESENT};
  }
  return extra;
}

static int write_rows(void* self, const tr_batch_t* rows, int64_t sequence,
                      tr_error_t* error) {
  const writer_t* writer = self;
  tr_value_t* extra = extra_values(writer, rows, sequence);
  tr_arrow_rows_t all = {rows->row_count, rows->values, rows->padded, extra};
  tr_buffer_t texts = {0};
  int status = extra && (!writer->has_key_rest ||
                         fill_key_rests(writer, rows, extra, &texts))
                   ? tr_arrow_writer_add(writer->arrow, &all, error)
                   : tr_out_of_memory(error);

  tr_buffer_free(&texts);
  free(extra);
  return status;
}

static size_t buffered(const void* self) {
  return tr_arrow_writer_buffered(((const writer_t*)self)->arrow);
}

static size_t overhead(const void* self) {
  return tr_arrow_writer_overhead(((const writer_t*)self)->arrow);
}

static size_t reserved(const void* self) {
  return tr_arrow_writer_reserved(((const writer_t*)self)->arrow);
}

static int flush(void* self, bool keep_memory, tr_buffer_t* out,
                 tr_error_t* error) {
  tr_arrow_writer_t* arrow = ((writer_t*)self)->arrow;

  return keep_memory ? tr_arrow_writer_flush_and_keep(arrow, out, error)
                     : tr_arrow_writer_flush(arrow, out, error);
}

static int finish(void* self, bool keep_memory, tr_buffer_t* out,
                  tr_error_t* error) {
  tr_arrow_writer_t* arrow = ((writer_t*)self)->arrow;

  return keep_memory ? tr_arrow_writer_finish_and_keep(arrow, out, error)
                     : tr_arrow_writer_finish(arrow, out, error);
}

static void discard(void* self) {
  tr_arrow_writer_discard(((writer_t*)self)->arrow);
}

static int take_row(void* reader, const tr_column_t* columns, size_t count,
                    const tr_value_t* row, tr_error_t* error) {
  for (size_t i = 0; i < count; i++) {
    tr_file_reader_value(reader, &columns[i], &row[i]);
  }
  return tr_file_reader_end_record(reader, error);
}

static int read_file(tr_file_reader_t* reader, tr_error_t* error) {
  int fd = tr_file_reader_open(reader, error);

  if (fd < 0) {
    return -1;
  }

  int status = tr_parquet_read(fd, NULL, take_row, reader, error);
  close(fd);
  return status;
}

static const tr_columnar_format_t columnar = {
    .fraction_digits = TR_ARROW_FRACTION_DIGITS,
    .writer_new = writer_new,
    .write = write_rows,
    .buffered = buffered,
    .reserved = reserved,
    .overhead = overhead,
    .flush = flush,
    .finish = finish,
    .discard = discard,
};

const tr_file_format_t parquet_format = {
    .extension = "parquet",
    .writer_free = writer_free,
    .read = read_file,
    .columnar = &columnar,
};
