/* Writes a table's new data files, and their statistics. */
#include "delta.h"

enum {
  MAX_FILE_SIZE = 128 << 20,
  MAX_FILE_ROWS = 16 << 20,
  /* Of rows in memory. */
  MAX_ROW_GROUP = 24 << 20,
  MIN_ROW_GROUP = 4 << 20,
  MAX_MEMORY = 64 << 20,
  /* Readers look no further by default. */
  MAX_STATISTICS_COLUMNS = 32
};

int output_open(table_t* table, tr_column_t* columns, size_t count,
                const tr_format_t* format, tr_error_t* error) {
  output_t* output = &table->output;

  output_close(table);
  output->stream = (tr_stream_t){table->stream->name, .columns = columns,
                                 .column_count = count};
  output->bounds = calloc(MAX_STATISTICS_COLUMNS, sizeof(bounds_t));
  output->writer = tr_arrow_writer_new(
      &(tr_arrow_options_t){TR_ARROW_PARQUET, "zstd", format, &output->stream});
  return output->bounds && output->writer ? 0 : tr_out_of_memory(error);
}

void output_close(table_t* table) {
  output_t* output = &table->output;

  tr_arrow_writer_free(output->writer);
  tr_storage_file_free(output->upload);
  free(output->bounds);
  *output = (output_t){0};
}

int output_begin(table_t* table, tr_error_t* error) {
  output_t* output = &table->output;
  uint8_t uuid[UUID_SIZE];

  if (output->file) {
    return 0;
  }
  file_uuid(table, uuid);
  output->name = file_path(table, "part-%s.parquet", uuid_text(uuid).text);
  for (size_t i = 0; i < MAX_STATISTICS_COLUMNS; i++) {
    output->bounds[i] = (bounds_t){INT64_MAX, INT64_MIN};
  }
  output->size = 0;
  return (output->file = file_new(table, NULL)) ? 0 : tr_out_of_memory(error);
}

/* A function of Arrow's writer that ends a row group, or the whole file. */
typedef int (*end_cb)(tr_arrow_writer_t* writer, tr_buffer_t* out,
                      tr_error_t* error);

static int flush(table_t* table, end_cb end, tr_error_t* error) {
  output_t* output = &table->output;
  tr_buffer_t* block = &table->sink->block;

  block->size = 0;
  if (end(output->writer, block, error) != 0) {
    return -1;
  }
  if (!output->upload) {
    output->upload = tr_storage_file_new(
        &table->sink->storage,
        log_key(&table->snapshot, "%s", output->name.text).text, error);
  }
  output->size += (int64_t)block->size;
  return output->upload ? tr_storage_file_write(output->upload, block, error)
                        : -1;
}

static size_t statistics_count(const output_t* output) {
  return output->stream.column_count < MAX_STATISTICS_COLUMNS
             ? output->stream.column_count
             : MAX_STATISTICS_COLUMNS;
}

int output_add(table_t* table, const tr_value_t* row, tr_error_t* error) {
  output_t* output = &table->output;

  if (output_begin(table, error) ||
      tr_arrow_writer_add(output->writer, &(tr_arrow_rows_t){1, row}, error)) {
    return -1;
  }
  for (size_t i = 0; i < statistics_count(output); i++) {
    bounds_t* bounds = &output->bounds[i];
    int64_t value = row[i].integer;

    if (row[i].presence != TR_PRESENT) {
      bounds->null_count++;
    } else if (output->stream.columns[i].type == TR_INTEGER) {
      bounds->least = value < bounds->least ? value : bounds->least;
      bounds->most = value > bounds->most ? value : bounds->most;
    }
  }
  output->file->row_count++;
  if (tr_arrow_writer_buffered(output->writer) < MAX_ROW_GROUP) {
    return 0;
  }
  return output->size >= MAX_FILE_SIZE ||
                 output->file->row_count >= MAX_FILE_ROWS
             ? output_finish(table, error)
             : flush(table, tr_arrow_writer_flush_and_keep, error);
}

/* A new string, or NULL. Only integers get bounds, since readers differ on how
 * those of other types are rounded. */
static json_t* statistics(const output_t* output) {
  json_t* least = json_object();
  json_t* most = json_object();
  json_t* nulls = json_object();
  int status = 0;

  for (size_t i = 0; i < statistics_count(output); i++) {
    const char* name = output->stream.columns[i].name;
    const bounds_t* bounds = &output->bounds[i];

    status |=
        json_object_set_new(nulls, name, json_integer(bounds->null_count));
    if (bounds->least <= bounds->most) {
      status |= json_object_set_new(least, name, json_integer(bounds->least)) |
                json_object_set_new(most, name, json_integer(bounds->most));
    }
  }

  json_t* text = to_string(json_pack("{s:I, s:o, s:o, s:o, s:b}", "numRecords",
                                     (json_int_t)output->file->row_count,
                                     "minValues", least, "maxValues", most,
                                     "nullCount", nulls, "tightBounds", true));
  if (status != 0) {
    json_decref(text);
    return NULL;
  }
  return text;
}

int output_finish(table_t* table, tr_error_t* error) {
  output_t* output = &table->output;
  data_file_t* file = output->file;

  if (!file) {
    return 0;
  }
  if (flush(table, tr_arrow_writer_finish, error) ||
      tr_storage_file_finish(output->upload, error)) {
    return -1;
  }
  file->add = json_pack(
      "{s:s, s:o, s:I, s:I, s:b, s:o}", "path", output->name.text,
      "partitionValues", files_partition(table), "size",
      (json_int_t)output->size, "modificationTime", (json_int_t)unix_ms(),
      "dataChange", true, "stats", statistics(output));
  tr_storage_file_free(output->upload);
  output->upload = NULL;
  output->file = NULL;
  if (!file->add) {
    return tr_out_of_memory(error);
  }
  return file->index_id ? index_complete(table, file, error) : 0;
}

static size_t memory_of(const table_t* table) {
  const output_t* output = &table->output;
  size_t upload =
      output->size < TR_UPLOAD_MEMORY ? (size_t)output->size : TR_UPLOAD_MEMORY;

  return !output->file ? 0
                       : tr_arrow_writer_reserved(output->writer) +
                             tr_arrow_writer_overhead(output->writer) +
                             (table->sink->storage.bucket ? upload : 0);
}

int outputs_limit_memory(sink_t* sink, tr_error_t* error) {
  for (;;) {
    table_t* largest = NULL;
    size_t total = 0;
    size_t most = 0;

    for (size_t i = 0; i < sink->attached_count; i++) {
      size_t memory = memory_of(sink->attached[i]);

      total += memory;
      if (memory > most) {
        most = memory;
        largest = sink->attached[i];
      }
    }
    if (!largest || total <= MAX_MEMORY) {
      return 0;
    }
    /* Small row groups would cost more memory than they free. */
    if (tr_arrow_writer_reserved(largest->output.writer) >= MIN_ROW_GROUP
            ? flush(largest, tr_arrow_writer_flush, error)
            : output_finish(largest, error)) {
      return -1;
    }
  }
}
