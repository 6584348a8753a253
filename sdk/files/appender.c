#include "appender.h"

#include <tailrace/sdk/clock.h>

enum {
  BLOCK_SIZE = 1 << 20,
  /* Of columnar rows in memory. */
  MAX_ROW_GROUP = 24 << 20,
  MIN_ROW_GROUP = 4 << 20,
  /* What all unfinished files may take: columnar rows, and uploads. */
  BASE_MEMORY = 40 << 20,
  STREAM_MEMORY = 128 << 10,
  MAX_MEMORY = 96 << 20
};

int tr_appender_init(appender_t* appender, output_t* output,
                     tr_error_t* error) {
  const tr_file_format_t* format = output->options.formats[0];

  *appender = (appender_t){
      .output = output,
      .format = format,
      .columnar = format->columnar,
      .codec = format->columnar ? CODEC_NONE
                                : tr_codec_find(output->options.compression)};
  appender->compressor = tr_compressor_new(appender->codec);
  return appender->compressor ? 0 : tr_out_of_memory(error);
}

void tr_appender_free(appender_t* appender) {
  tr_compressor_free(appender->compressor);
  tr_buffer_free(&appender->block);
  tr_buffer_free(&appender->spare_row);
}

int tr_appender_attach(appender_t* appender, folder_t* folders, size_t count,
                       tr_error_t* error) {
  const output_t* output = appender->output;

  appender->folders = folders;
  appender->count = count;
  for (folder_t* folder = folders; folder < folders + count; folder++) {
    folder->writer =
        appender->columnar
            ? appender->columnar->writer_new(&output->format, folder->stream,
                                             output->options.compression)
            : appender->format->writer_new(&output->format, folder->stream);
    if (!folder->writer) {
      return tr_out_of_memory(error);
    }
  }
  return 0;
}

void tr_appender_detach(appender_t* appender) {
  for (size_t i = 0; i < appender->count; i++) {
    if (appender->folders[i].writer) {
      appender->format->writer_free(appender->folders[i].writer);
    }
  }
  appender->folders = appender->block_owner = NULL;
  appender->count = appender->memory = 0;
}

void tr_appender_discard(appender_t* appender) {
  for (size_t i = 0; appender->columnar && i < appender->count; i++) {
    appender->columnar->discard(appender->folders[i].writer);
  }
  appender->block.size = appender->memory = 0;
}

static size_t buffered(const appender_t* appender, const folder_t* folder) {
  return appender->columnar ? appender->columnar->buffered(folder->writer) : 0;
}

static size_t reserved(const appender_t* appender, const folder_t* folder) {
  return appender->columnar ? appender->columnar->reserved(folder->writer) : 0;
}

static void count_memory(appender_t* appender, folder_t* folder) {
  const part_t* part = folder->part;

  appender->memory -= folder->memory;
  folder->memory = reserved(appender, folder);
  if (appender->columnar) {
    folder->memory += appender->columnar->overhead(folder->writer);
  }
  if (part && part->upload) {
    folder->memory +=
        part->size < TR_UPLOAD_MEMORY ? part->size : TR_UPLOAD_MEMORY;
  }
  appender->memory += folder->memory;
}

int tr_appender_flush(appender_t* appender, tr_error_t* error) {
  if (appender->block.size == 0 && !appender->block.failed) {
    return 0;
  }

  const tr_buffer_t* block =
      tr_compress(appender->compressor, &appender->block);
  int status = block ? tr_store_append(&appender->output->store,
                                       appender->block_owner->part, block->data,
                                       block->size, error)
                     : tr_out_of_memory(error);
  appender->block.size = 0;
  return status;
}

static int take_block(appender_t* appender, folder_t* folder,
                      tr_error_t* error) {
  int status =
      appender->block_owner == folder ? 0 : tr_appender_flush(appender, error);

  if (appender->block_owner && appender->block_owner != folder) {
    count_memory(appender, appender->block_owner);
  }
  appender->block_owner = folder;
  return status;
}

/* Text keeps more digits of a time than typed values do, so readers could not
 * match the keys of the two. */
static int check_format(const appender_t* appender, folder_t* folder,
                        tr_error_t* error) {
  json_int_t* same =
      appender->columnar ? &folder->columnar_version : &folder->text_version;
  json_int_t other =
      appender->columnar ? folder->text_version : folder->columnar_version;

  if (other && other == folder->version) {
    tr_error_set(
        error, TR_FAILED,
        "Its files in %s/%s are %s, and %s cannot follow them. Set \"format\" "
        "back, or load the stream again with tailrace run --reload.",
        appender->output->store.path, folder->name.text,
        appender->columnar ? "text" : "columnar", appender->format->extension);
    error->stream = folder->stream->name;
    return -1;
  }
  *same = folder->version;
  return 0;
}

/* The block is the folder's, and is empty. */
static int start_file(appender_t* appender, folder_t* folder,
                      tr_error_t* error) {
  const tr_file_format_t* format = appender->format;
  file_name_t file = {++folder->file_count, folder->version, format,
                      appender->codec};

  if (check_format(appender, folder, error) != 0) {
    return -1;
  }
  if (format->guards_text != json_array_size(folder->guard_toggles) % 2) {
    folder->description_outdated = true;
    if (json_array_append_new(folder->guard_toggles,
                              json_integer(folder->row_count + 1)) != 0) {
      return tr_out_of_memory(error);
    }
  }
  folder->part = tr_store_create(&appender->output->store, folder->name.text,
                                 tr_file_name_format(&file).text, error);
  folder->started_ms = tr_monotonic_ms();
  if (format->begin_file) {
    format->begin_file(folder->writer, &appender->block);
  }
  folder->text_size = (int64_t)appender->block.size;
  return folder->part ? 0 : -1;
}

/* Early, so that the commit finishes this file and not a short next one. */
static bool is_full(const appender_t* appender, const folder_t* folder) {
  int64_t limit = appender->output->options.rotate_bytes;

  return folder->text_size >= limit - limit / 4;
}

/* More rows are likely to follow a full file, so their memory is kept. */
int tr_appender_finish_file(appender_t* appender, folder_t* folder,
                            tr_error_t* error) {
  if (!folder->part) {
    return 0;
  }
  if (take_block(appender, folder, error) != 0) {
    return -1;
  }
  if (appender->format->end_file) {
    appender->format->end_file(folder->writer, &appender->block);
  }
  if ((appender->columnar &&
       appender->columnar->finish(folder->writer, is_full(appender, folder),
                                  &appender->block, error)) ||
      tr_appender_flush(appender, error) ||
      tr_store_finish(&appender->output->store, folder->part, error)) {
    return -1;
  }
  folder->part = NULL;
  count_memory(appender, folder);
  return 0;
}

static int write_row_group(appender_t* appender, folder_t* folder,
                           bool keep_memory, tr_error_t* error) {
  if (take_block(appender, folder, error) ||
      appender->columnar->flush(folder->writer, keep_memory, &appender->block,
                                error) ||
      tr_appender_flush(appender, error)) {
    return -1;
  }
  count_memory(appender, folder);
  return 0;
}

/* Relieves the largest files until all fit. One with few rows in memory is
 * finished, since small row groups would cost more memory than they free. */
static int limit_memory(appender_t* appender, tr_error_t* error) {
  size_t limit = BASE_MEMORY + appender->count * STREAM_MEMORY;

  while (appender->memory > limit || appender->memory > MAX_MEMORY) {
    folder_t* largest = appender->folders;

    for (size_t i = 1; i < appender->count; i++) {
      if (appender->folders[i].memory > largest->memory) {
        largest = &appender->folders[i];
      }
    }
    if (!largest->part && appender->columnar) {
      appender->columnar->discard(largest->writer);
      count_memory(appender, largest);
    } else if (reserved(appender, largest) >= MIN_ROW_GROUP
                   ? write_row_group(appender, largest, false, error)
                   : tr_appender_finish_file(appender, largest, error)) {
      return -1;
    }
  }
  return 0;
}

static int encode(appender_t* appender, folder_t* folder,
                  const tr_batch_t* rows, tr_error_t* error) {
  int64_t sequence = folder->row_count + 1;

  if (appender->columnar) {
    return appender->columnar->write(folder->writer, rows, sequence, error);
  }

  tr_record_t record = {rows->values, sequence, rows->version,
                        tr_operation_names[*rows->operations], rows->padded};
  return appender->format->write(folder->writer, &record, &appender->block,
                                 error);
}

/* A format of text takes one row. */
static int write_rows(appender_t* appender, folder_t* folder,
                      const tr_batch_t* rows, tr_error_t* error) {
  if (!folder->part && start_file(appender, folder, error) != 0) {
    return -1;
  }

  size_t before = appender->block.size + buffered(appender, folder);
  if (encode(appender, folder, rows, error) != 0) {
    return -1;
  }
  folder->row_count += (int64_t)rows->row_count;

  size_t in_memory = buffered(appender, folder);
  folder->text_size += (int64_t)(appender->block.size + in_memory - before);
  appender->has_full_file |= is_full(appender, folder);
  if (folder->text_size >= appender->output->options.rotate_bytes) {
    return tr_appender_finish_file(appender, folder, error);
  }
  if (in_memory >= MAX_ROW_GROUP) {
    return write_row_group(appender, folder, true, error);
  }
  return appender->block.size >= BLOCK_SIZE ? tr_appender_flush(appender, error)
                                            : 0;
}

static bool key_has_offset(const tr_stream_t* stream, const tr_value_t* row) {
  for (size_t i = 0; i < stream->data_count; i++) {
    if (stream->columns[i].key_ordinal &&
        stream->columns[i].type == TR_TIMESTAMPTZ &&
        row[i].presence == TR_PRESENT && row[i].time.offset != 0) {
      return true;
    }
  }
  return false;
}

/* Earlier records of this version may spell the row's key in UTC. Readers would
 * take that for another row, so it is deleted. */
static int delete_utc_key(appender_t* appender, folder_t* folder,
                          const tr_value_t* row, tr_error_t* error) {
  static const uint8_t operation = TR_DELETE;
  const tr_stream_t* stream = folder->stream;
  tr_value_t* key = (tr_value_t*)tr_buffer_reserve(
      &appender->spare_row, stream->column_count * sizeof(*key));

  if (!key) {
    return tr_out_of_memory(error);
  }
  for (size_t i = 0; i < stream->column_count; i++) {
    key[i] = row[i];
    if (!stream->columns[i].key_ordinal) {
      key[i].presence = TR_ABSENT;
    } else if (stream->columns[i].type == TR_TIMESTAMPTZ) {
      key[i].time.offset = 0;
    }
  }
  return write_rows(appender, folder,
                    &(tr_batch_t){stream, folder->version, 1, &operation, key},
                    error);
}

/* Near its limit a file takes single rows, so that it ends there. */
static bool takes_many_rows(const appender_t* appender,
                            const folder_t* folder) {
  int64_t size = folder->part ? folder->text_size : 0;

  return appender->columnar &&
         size + BLOCK_SIZE < appender->output->options.rotate_bytes;
}

int tr_appender_write(appender_t* appender, folder_t* folder,
                      const tr_batch_t* batch, tr_error_t* error) {
  const tr_stream_t* stream = batch->stream;
  bool keep_offsets = appender->output->format.keep_offsets;

  if (take_block(appender, folder, error) != 0) {
    return -1;
  }
  if (!keep_offsets) {
    folder->utc_version = folder->version;
  }

  bool follows_utc = keep_offsets && folder->utc_version == folder->version &&
                     !stream->append_only;
  tr_batch_t rows = *batch;
  for (size_t i = 0; i < batch->row_count; i += rows.row_count) {
    rows.row_count = !follows_utc && takes_many_rows(appender, folder)
                         ? batch->row_count - i
                         : 1;
    rows.operations = batch->operations + i;
    rows.values = tr_batch_row(batch, i);
    if ((follows_utc && key_has_offset(stream, rows.values) &&
         delete_utc_key(appender, folder, rows.values, error)) ||
        write_rows(appender, folder, &rows, error)) {
      return -1;
    }
  }
  count_memory(appender, folder);
  return limit_memory(appender, error);
}
