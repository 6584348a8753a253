#include "batch.h"

#include <errno.h>
#include <sodium.h>

#include <tailrace/arrow/writer.h>

enum { RECORD_KEY_BITS = 1 << 25, BLOCK_SIZE = 256 * 1024 };

int batcher_open(batcher_t* batcher, const readers_t* readers, bool dry_run,
                 tr_log_cb log, tr_error_t* error) {
  batch_config_t* config = &batcher->config;

  batch_config_fit(config, batcher->loader, readers, log);
  if (batch_is_typed(config->format) && tr_arrow_load(error) != 0) {
    return -1;
  }
  if (config->format == BATCH_NONE || dry_run) {
    return 0;
  }
  if (!(batcher->record_keys = calloc(RECORD_KEY_BITS / 8, 1))) {
    return tr_out_of_memory(error);
  }
  return batch_folder_open(&batcher->folder, config, readers->loader_pid,
                           error);
}

void batcher_close(batcher_t* batcher) {
  batch_config_free(&batcher->config);
  batch_folder_close(&batcher->folder);
  tr_buffer_free(&batcher->key);
  free(batcher->record_keys);
}

void batch_file_reset(batch_file_t* file) {
  batch_encoder_free(file->encoder);
  tr_private_file_free(file->file);
  free(file->path);
  tr_buffer_free(&file->unwritten);
  free(file->keys);
  *file = (batch_file_t){.stream = file->stream};
}

static int fail_to_write(const batch_file_t* file, tr_error_t* error) {
  return tr_fail(error, TR_FAILED,
                 "Cannot write the BATCH file %s: %s. Check that its folder "
                 "may be written and has room, or name another as the root of "
                 "the storage in \"batch_config\".",
                 file->path, strerror(errno));
}

static size_t key_slots(const batcher_t* batcher) {
  return 2 * (size_t)batcher->config.size;
}

static int begin_file(batcher_t* batcher, batch_file_t* file, int64_t version,
                      tr_error_t* error) {
  const batch_config_t* config = &batcher->config;
  const char* path = batch_folder_next(&batcher->folder, config);

  file->path = path ? strdup(path) : NULL;
  file->keys = calloc(key_slots(batcher), sizeof(*file->keys));
  file->encoder = batch_encoder_new(config, batcher->loader, batcher->format,
                                    file->stream, version);
  if (!file->path || !file->keys || !file->encoder) {
    return tr_out_of_memory(error);
  }

  /* Parquet compresses its pages by itself. */
  const char* compression =
      config->format == BATCH_JSONL ? config->compression : NULL;
  return tr_private_file_create(path, compression, &file->file) == 0
             ? 0
             : fail_to_write(file, error);
}

int batcher_send(batcher_t* batcher, batch_file_t* file, tr_error_t* error) {
  const batch_config_t* config = &batcher->config;

  if (file->row_count == 0) {
    batch_file_reset(file);
    return 0;
  }
  if (batch_encoder_finish(file->encoder, &file->unwritten, error) != 0) {
    return -1;
  }
  if (tr_private_file_write(file->file, &file->unwritten) != 0 ||
      tr_private_file_finish(file->file) != 0) {
    return fail_to_write(file, error);
  }

  /* Loaders take what follows the scheme as it is, so it is not escaped. */
  output_message(
      batcher->output,
      json_pack("{s:s, s:s, s:{s:s, s:s}, s:[s+]}", "type", "BATCH", "stream",
                file->stream->name, "encoding", "format",
                batch_format_name(config->format), "compression",
                config->compression, "manifest", "file://", file->path));
  batch_file_reset(file);
  return output_flush(batcher->output, error);
}

/* Hashes the key as the loader gets it, so that a change of type leaves the
 * hash the same. A collision only costs speed. Returns 0 only if out of memory.
 */
static uint64_t hash_key(batcher_t* batcher, const tr_stream_t* stream,
                         const tr_value_t* row) {
  static const uint8_t seed[crypto_shorthash_KEYBYTES];
  tr_buffer_t* key = &batcher->key;
  uint64_t hash;

  key->size = 0;
  tr_buffer_puts(key, stream->name);
  for (size_t i = 0; i < stream->data_count; i++) {
    if (stream->columns[i].key_ordinal && row[i].presence == TR_PRESENT) {
      tr_buffer_puts(key, ",");
      tr_format_value(batcher->format, &stream->columns[i], &row[i], key);
    }
  }
  crypto_shorthash((uint8_t*)&hash, (uint8_t*)key->data, key->size, seed);
  return key->failed ? 0 : hash | UINT64_C(1) << 63;
}

/* The slot that has the hash, or else the empty one where it belongs. */
static uint64_t* find_key(const batcher_t* batcher, const batch_file_t* file,
                          uint64_t hash) {
  const size_t count = key_slots(batcher);
  size_t slot = hash % count;

  while (file->keys[slot] && file->keys[slot] != hash) {
    slot = (slot + 1) % count;
  }
  return &file->keys[slot];
}

/* `hash` is 0 for a row with no key. */
static int add_row(batcher_t* batcher, batch_file_t* file,
                   const tr_batch_t* rows, const tr_value_t* row, uint64_t hash,
                   tr_error_t* error) {
  if ((!file->file && begin_file(batcher, file, rows->version, error) != 0) ||
      batch_encoder_add(file->encoder, row, rows->padded, &file->unwritten,
                        error) != 0) {
    return -1;
  }
  if (hash) {
    *find_key(batcher, file, hash) = hash;
  }
  if (++file->row_count >= batcher->config.size) {
    return batcher_send(batcher, file, error);
  }
  if (file->unwritten.size >= BLOCK_SIZE &&
      tr_private_file_write(file->file, &file->unwritten) != 0) {
    return fail_to_write(file, error);
  }
  return 0;
}

int batcher_offer(batcher_t* batcher, batch_file_t* file,
                  const tr_batch_t* rows, size_t index, bool* taken,
                  tr_error_t* error) {
  const tr_stream_t* stream = file->stream;
  const tr_value_t* row = tr_batch_row(rows, index);
  const bool is_change = rows->operations[index] != TR_LOAD;
  uint64_t hash = 0;

  *taken = !is_change;
  if (stream->key_count > 0 && !stream->append_only) {
    if (!(hash = hash_key(batcher, stream, row))) {
      return tr_out_of_memory(error);
    }

    uint8_t* byte = &batcher->record_keys[hash % RECORD_KEY_BITS / 8];
    const uint8_t bit = 1 << hash % 8;
    if (is_change) {
      *byte |= bit;
      batcher->has_record_keys = true;
    }
    *taken = !batcher->has_record_keys || !(*byte & bit);
  }

  /* A change follows the rows loaded before it. And of two rows of one key in a
   * file, some loaders keep either. */
  if (file->file && (is_change || (hash && *find_key(batcher, file, hash))) &&
      batcher_send(batcher, file, error) != 0) {
    return -1;
  }
  return *taken ? add_row(batcher, file, rows, row, hash, error) : 0;
}
