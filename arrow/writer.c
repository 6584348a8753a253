/* Gathers rows in columns, and has the bridge write them. */
#include <tailrace/arrow/writer.h>

#include "column.h"
#include "module.h"

enum {
  FIRST_CAPACITY = 64,
  /* Arrow keeps its last column's encoder and compressor, and the metadata of
   * each column in each row group. */
  FILE_OVERHEAD = 1 << 20,
  CHUNK_OVERHEAD = 2 << 10
};

struct tr_arrow_writer_s {
  tr_arrow_options_t options;
  size_t count;
  column_t* columns;
  vector_t* vectors;
  size_t row_bits; /* What a row takes, less its text and binary. */

  size_t row_count;
  size_t capacity;
  size_t byte_count; /* Of text and binary. */
  size_t kept; /* The most that was buffered since the memory was freed. */

  const bridge_t* bridge;
  file_t* file;
  size_t batch_count;
};

const bridge_t* tr_arrow_bridge(tr_error_t* error) {
  return tr_arrow_module("arrow-formats", "This format", error);
}

int tr_arrow_load(tr_error_t* error) {
  return tr_arrow_bridge(error) ? 0 : -1;
}

tr_arrow_writer_t* tr_arrow_writer_new(const tr_arrow_options_t* options) {
  const tr_stream_t* stream = options->stream;
  size_t count = stream->column_count + options->extra_count;
  tr_arrow_writer_t* writer = calloc(1, sizeof(*writer));

  if (!writer || !(writer->columns = calloc(count, sizeof(column_t))) ||
      !(writer->vectors = calloc(count, sizeof(vector_t)))) {
    tr_arrow_writer_free(writer);
    return NULL;
  }
  writer->options = *options;
  writer->count = count;
  for (size_t i = 0; i < count; i++) {
    const tr_column_t* from =
        i < stream->column_count
            ? &stream->columns[i]
            : &options->extra_columns[i - stream->column_count];

    if (!tr_arrow_column_init(&writer->columns[i], stream, from,
                              options->format, i >= stream->column_count)) {
      tr_arrow_writer_free(writer);
      return NULL;
    }
    writer->row_bits += vector_bits(&writer->columns[i].type) + 1;
  }
  return writer;
}

static void free_rows(tr_arrow_writer_t* writer) {
  for (size_t i = 0; i < writer->count; i++) {
    tr_arrow_column_clear(&writer->columns[i]);
  }
  writer->row_count = writer->capacity = writer->byte_count = writer->kept = 0;
}

static void free_file(tr_arrow_writer_t* writer) {
  if (writer->file) {
    writer->bridge->free(writer->file);
  }
  writer->file = NULL;
  writer->batch_count = 0;
}

void tr_arrow_writer_discard(tr_arrow_writer_t* writer) {
  free_rows(writer);
  free_file(writer);
}

void tr_arrow_writer_free(tr_arrow_writer_t* writer) {
  if (writer) {
    free_file(writer);
    for (size_t i = 0; i < writer->count; i++) {
      tr_arrow_column_free(&writer->columns[i]);
    }
    free(writer->columns);
    free(writer->vectors);
    free(writer);
  }
}

static int reserve(tr_arrow_writer_t* writer, size_t row_count,
                   tr_error_t* error) {
  size_t capacity = writer->capacity ? writer->capacity : FIRST_CAPACITY;

  while (capacity < row_count) {
    capacity *= 2;
  }
  for (size_t i = 0; capacity > writer->capacity && i < writer->count; i++) {
    if (!tr_arrow_column_grow(&writer->columns[i], capacity)) {
      return tr_out_of_memory(error);
    }
  }
  writer->capacity = capacity;
  return 0;
}

int tr_arrow_writer_add(tr_arrow_writer_t* writer, const tr_arrow_rows_t* rows,
                        tr_error_t* error) {
  size_t own = writer->options.stream->column_count;
  size_t index = writer->row_count;
  matrix_t values = {rows->values, own, rows->count, rows->padded};
  matrix_t extra = {rows->extra, writer->options.extra_count, rows->count};

  if (reserve(writer, index + rows->count, error) ||
      tr_arrow_columns_put(writer->columns, index, values, error) ||
      tr_arrow_columns_put(writer->columns + own, index, extra, error)) {
    return -1;
  }
  writer->row_count += rows->count;
  writer->byte_count = 0;
  for (size_t i = 0; i < writer->count; i++) {
    writer->byte_count += writer->columns[i].bytes.size;
  }
  return 0;
}

size_t tr_arrow_writer_buffered(const tr_arrow_writer_t* writer) {
  return writer->row_count * writer->row_bits / 8 + writer->byte_count;
}

size_t tr_arrow_writer_reserved(const tr_arrow_writer_t* writer) {
  size_t buffered = tr_arrow_writer_buffered(writer);

  return buffered > writer->kept ? buffered : writer->kept;
}

size_t tr_arrow_writer_overhead(const tr_arrow_writer_t* writer) {
  return writer->file ? FILE_OVERHEAD +
                            CHUNK_OVERHEAD * writer->batch_count * writer->count
                      : 0;
}

static bool append(void* data, const void* bytes, size_t size) {
  tr_buffer_t* out = data;

  tr_buffer_append(out, bytes, size);
  return !out->failed;
}

static file_options_t file_options(const tr_arrow_writer_t* writer,
                                   tr_buffer_t* out) {
  return (file_options_t){writer->options.kind == TR_ARROW_IPC,
                          writer->options.compression, append, out};
}

int tr_arrow_writer_flush_and_keep(tr_arrow_writer_t* writer, tr_buffer_t* out,
                                   tr_error_t* error) {
  if (writer->file && writer->row_count == 0) {
    return 0;
  }
  if ((!writer->bridge && !(writer->bridge = tr_arrow_bridge(error))) ||
      reserve(writer, 0, error) != 0) {
    return -1;
  }
  for (size_t i = 0; i < writer->count; i++) {
    writer->vectors[i] = tr_arrow_column_vector(&writer->columns[i]);
  }

  vectors_t batch = {writer->vectors, writer->count,
                     (int64_t)writer->row_count};
  file_options_t options = file_options(writer, out);
  int status = writer->bridge->write(&writer->file, &options, &batch, error);
  writer->batch_count++;
  writer->kept = tr_arrow_writer_reserved(writer);
  writer->row_count = writer->byte_count = 0;
  return status;
}

int tr_arrow_writer_flush(tr_arrow_writer_t* writer, tr_buffer_t* out,
                          tr_error_t* error) {
  int status = tr_arrow_writer_flush_and_keep(writer, out, error);

  free_rows(writer);
  return status;
}

int tr_arrow_writer_finish_and_keep(tr_arrow_writer_t* writer, tr_buffer_t* out,
                                    tr_error_t* error) {
  file_options_t options = file_options(writer, out);
  int status = tr_arrow_writer_flush_and_keep(writer, out, error) == 0
                   ? writer->bridge->finish(writer->file, &options, error)
                   : -1;

  free_file(writer);
  return status;
}

int tr_arrow_writer_finish(tr_arrow_writer_t* writer, tr_buffer_t* out,
                           tr_error_t* error) {
  int status = tr_arrow_writer_finish_and_keep(writer, out, error);

  free_rows(writer);
  return status;
}
