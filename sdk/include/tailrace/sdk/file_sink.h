/* An exactly-once sink that writes each stream into a folder of files, and
 * keeps the state beside them. docs/destinations/files.md gives the layout. The
 * SDK does the locking, commits, recovery, rotation and compression; a plugin
 * supplies its options and the formats of the files. */
#ifndef TAILRACE_SDK_FILE_SINK_H
#define TAILRACE_SDK_FILE_SINK_H

#include <tailrace/sdk/bucket.h>
#include <tailrace/sdk/format.h>
#include <tailrace/sink.h>

/* The columns that a format adds to every record. */
#define TR_SEQUENCE_COLUMN "_sdc_seq"
#define TR_VERSION_COLUMN "_sdc_version"
#define TR_OPERATION_COLUMN "_sdc_op"
/* A columnar format adds this if it cuts digits from a time in the key. */
#define TR_KEY_REST_COLUMN "_sdc_key_rest"

typedef struct {
  const tr_value_t* values; /* One for each column of the stream. */
  int64_t sequence;
  int64_t version;
  const char* operation; /* One of tr_operation_names. */
  bool padded;           /* As in tr_batch_t. */
} tr_record_t;

/* One file that is being read back. */
typedef struct tr_file_reader_s tr_file_reader_t;

/* What a format such as Parquet has besides. Its values are typed, its writer
 * keeps rows in memory until it is flushed, and it compresses them itself. Each
 * commit finishes its files. */
typedef struct {
  int fraction_digits; /* Of a second, that it keeps. */

  /* These two are in place of the format's own. `compression` is that of the
   * options, and `sequence` that of the first row. After an error, none of the
   * rows is kept. */
  void* (*writer_new)(const tr_format_t* format, const tr_stream_t* stream,
                      const char* compression);
  int (*write)(void* writer, const tr_batch_t* rows, int64_t sequence,
               tr_error_t* error);

  size_t (*buffered)(const void* writer); /* The size of the rows in memory. */
  size_t (*reserved)(const void* writer); /* Their memory, used or not. */
  size_t (*overhead)(const void* writer); /* What the file takes besides. */
  /* Both append the rows in memory. The second also ends the file. */
  int (*flush)(void* writer, bool keep_memory, tr_buffer_t* out,
               tr_error_t* error);
  int (*finish)(void* writer, bool keep_memory, tr_buffer_t* out,
                tr_error_t* error);
  /* Forgets any unfinished file, and frees the memory for rows. */
  void (*discard)(void* writer);
} tr_columnar_format_t;

/* The functions that append to `out` report a lack of memory through
 * out->failed. */
typedef struct {
  const char* extension; /* Without the dot. */
  /* It puts an apostrophe before text that looks like a formula. */
  bool guards_text;

  /* A writer serves all the files of one stream, one after another. Its
   * arguments outlive it. NULL if out of memory. */
  void* (*writer_new)(const tr_format_t* format, const tr_stream_t* stream);
  void (*writer_free)(void* writer);

  void (*begin_file)(void* writer, tr_buffer_t* out); /* Optional. */
  /* An error that names the stream stops that stream alone. */
  int (*write)(void* writer, const tr_record_t* record, tr_buffer_t* out,
               tr_error_t* error);
  /* Optional. A file that needs an ending cannot be cut back to an earlier
   * commit, so every commit then finishes it. */
  void (*end_file)(void* writer, tr_buffer_t* out);

  /* For verify: reads one file with the tr_file_reader functions. Optional. */
  int (*read)(tr_file_reader_t* reader, tr_error_t* error);

  const tr_columnar_format_t* columnar; /* NULL for a format of text. */
} tr_file_format_t;

/* What the pointers refer to must outlive the sink. */
typedef struct {
  const char* path;
  /* The first is written. The list has every format that the folder may hold,
   * and ends with NULL. */
  const tr_file_format_t* const* formats;
  const char* compression; /* "gzip" or "zstd"; anything else means none. */
  int64_t rotate_bytes;
  int64_t rotate_seconds;
  /* NULL for a local folder. Otherwise it opens `path`, or under "databases"
   * the database's folder there, as a bucket that the sink closes. */
  tr_bucket_t* (*open_bucket)(const tr_context_t* context, const char* path,
                              tr_error_t* error);
} tr_file_sink_options_t;

/* A plugin copies this table and sets `options` and `open`, which calls
 * tr_file_sink_open(). */
extern const tr_sink_t tr_file_sink;

int tr_file_sink_open(const tr_context_t* context,
                      const tr_file_sink_options_t* options, void** self,
                      tr_error_t* error);

typedef int (*tr_file_piece_cb)(void* data, const char* bytes, size_t size,
                                tr_error_t* error);

/* Passes the file's committed contents to `take`, decompressed and in pieces.
 */
int tr_file_reader_contents(tr_file_reader_t* reader, tr_file_piece_cb take,
                            void* data, tr_error_t* error);
/* Opens the file instead. Returns a descriptor for the caller to close, or -1.
 */
int tr_file_reader_open(tr_file_reader_t* reader, tr_error_t* error);
/* Adds a field to the current record. `text` is NULL or UTF-8 bytes, which must
 * last until the record ends. */
void tr_file_reader_field(tr_file_reader_t* reader, const char* name,
                          size_t name_size, const tr_value_t* text);
/* The same for a typed value, which is in the terms of `column`. */
void tr_file_reader_value(tr_file_reader_t* reader, const tr_column_t* column,
                          const tr_value_t* value);
int tr_file_reader_end_record(tr_file_reader_t* reader, tr_error_t* error);

#endif
