/* Typed rows to Parquet and Arrow IPC files. Link tailrace-arrow.
 *
 *   TR_INTEGER      int16, int32 or int64, by its precision
 *   TR_DECIMAL      decimal128
 *   TR_TIME         time64, in microseconds
 *   TR_TIMESTAMP    timestamp in microseconds, with no zone
 *   TR_TIMESTAMPTZ  the same in UTC; or text, if the format keeps offsets
 *   TR_UUID         text, since Spark refuses Parquet's UUID
 *
 * The other types have their namesakes. Every column is nullable, and an absent
 * value is NULL. Of the format, fraction_digits, keep_offsets, drop_nul and
 * replace_invalid_text apply. Digits are cut, never rounded. */
#ifndef TAILRACE_ARROW_WRITER_H
#define TAILRACE_ARROW_WRITER_H

#include <tailrace/sdk/format.h>

/* Nanoseconds would hold a seventh, but only for the years 1677 to 2262. */
enum { TR_ARROW_FRACTION_DIGITS = 6 };

typedef enum { TR_ARROW_PARQUET, TR_ARROW_IPC } tr_arrow_kind_t;

/* What the pointers refer to must outlive the writer. */
typedef struct {
  tr_arrow_kind_t kind;
  /* Of Parquet: "none", "gzip", "snappy" or "zstd". NULL is none. */
  const char* compression;
  const tr_format_t* format;
  const tr_stream_t* stream;
  /* Columns that follow the stream's own. Their text must be valid UTF-8. */
  const tr_column_t* extra_columns;
  size_t extra_count;
} tr_arrow_options_t;

typedef struct {
  size_t count;
  const tr_value_t* values; /* Row after row. */
  bool padded;              /* As in tr_batch_t. */
  const tr_value_t* extra;  /* Of the extra columns, row after row. */
} tr_arrow_rows_t;

/* Writes files one after another. One thread at a time may use it. */
typedef struct tr_arrow_writer_s tr_arrow_writer_t;

/* Loads Arrow, or says what to install. The functions that need Arrow do this
 * themselves; a plugin calls it in order to fail early. */
int tr_arrow_load(tr_error_t* error);

/* NULL if out of memory. */
tr_arrow_writer_t* tr_arrow_writer_new(const tr_arrow_options_t* options);
void tr_arrow_writer_free(tr_arrow_writer_t* writer);

/* Copies rows into memory, fastest if they are many. After an error that names
 * the stream, the writer is as it was before the call. */
int tr_arrow_writer_add(tr_arrow_writer_t* writer, const tr_arrow_rows_t* rows,
                        tr_error_t* error);

/* The bytes of the rows in memory. The caller decides when to flush them. */
size_t tr_arrow_writer_buffered(const tr_arrow_writer_t* writer);
/* About how much memory the unfinished file takes besides. */
size_t tr_arrow_writer_overhead(const tr_arrow_writer_t* writer);

/* Both append the file's next bytes to `out`. The first makes a row group or a
 * record batch of the rows in memory, and frees them. The second also ends the
 * file. After a failure the file is lost: discard it. */
int tr_arrow_writer_flush(tr_arrow_writer_t* writer, tr_buffer_t* out,
                          tr_error_t* error);
int tr_arrow_writer_finish(tr_arrow_writer_t* writer, tr_buffer_t* out,
                           tr_error_t* error);
/* The same, but they keep the memory for the rows to come, to save page faults.
 * A plain flush frees it, even if there are no rows, and so does a discard. */
int tr_arrow_writer_flush_and_keep(tr_arrow_writer_t* writer, tr_buffer_t* out,
                                   tr_error_t* error);
int tr_arrow_writer_finish_and_keep(tr_arrow_writer_t* writer, tr_buffer_t* out,
                                    tr_error_t* error);
/* The memory for rows, whether they fill it or not. */
size_t tr_arrow_writer_reserved(const tr_arrow_writer_t* writer);
/* Forgets the unfinished file and its rows. */
void tr_arrow_writer_discard(tr_arrow_writer_t* writer);

#endif
