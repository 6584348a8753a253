/* Values as text: what JSON would hold, with no quotes or escapes. Each
 * tr_format function appends to the caller's buffer, keeps no pointer, and may
 * be called from any thread. A NULL format means tr_format_exact. */
#ifndef TAILRACE_SDK_FORMAT_H
#define TAILRACE_SDK_FORMAT_H

#include <tailrace/sink.h>

enum { TR_DOUBLE_DIGITS = 15 }; /* A double keeps any number of so many. */

/* The settings of these names. A sink may change its own copy of the one in its
 * context. Plugins are built against this layout, so it is part of the plugin
 * interface. */
struct tr_format_s {
  int64_t fraction_digits;
  bool keep_offsets;
  bool drop_nul;
  bool replace_invalid_text;
  bool use_date_datatype;
  bool use_singer_decimal;
  bool loader_guesses_headers; /* Implies omit_zones. */
  bool omit_zones;             /* Date-times go out in UTC, with no zone. */
  /* In JSON, decimals of more than TR_DOUBLE_DIGITS are integers or strings. */
  bool exact_wide_decimals;
  /* Whether the user gave the setting. If not, a sink may choose its value. */
  struct {
    bool fraction_digits;
    bool keep_offsets;
    bool drop_nul;
    bool loader_guesses_headers;
  } given;
};

/* The values of _sdc_op by tr_operation_t, up to a NULL: "load", "insert",
 * "update", "before" and "delete". */
extern const char* const tr_operation_names[];

/* Every digit, offsets kept, and dates as dates. */
extern const tr_format_t tr_format_exact;

/* Appends a present value as UTF-8, for a message or a comparison. Invalid text
 * becomes U+FFFD. A float may be NaN, Infinity or -Infinity. */
void tr_format_value(const tr_format_t* format, const tr_column_t* column,
                     const tr_value_t* value, tr_buffer_t* out);

/* The same for a value that will be stored, of one of the stream's columns.
 * Where the text would not be the value, it fails with an error that stops that
 * stream alone, and may have appended a part. */
int tr_format_checked(const tr_format_t* format, const tr_stream_t* stream,
                      const tr_column_t* column, const tr_value_t* value,
                      tr_buffer_t* out, tr_error_t* error);

/* Does the work of tr_format_checked() for one column, and is faster for many
 * values. One thread at a time may use it. */
typedef struct tr_formatter_s tr_formatter_t;

/* NULL if out of memory. The stream and the column must outlive it. */
tr_formatter_t* tr_formatter_new(const tr_format_t* format,
                                 const tr_stream_t* stream,
                                 const tr_column_t* column);
void tr_formatter_free(tr_formatter_t* formatter);
/* `padded` is as in tr_batch_t. */
int tr_formatter_append(tr_formatter_t* formatter, const tr_value_t* value,
                        bool padded, tr_buffer_t* out, tr_error_t* error);

/* Appends bytes as lower-case hex. */
void tr_format_hex(const void* bytes, size_t size, tr_buffer_t* out);

#endif
