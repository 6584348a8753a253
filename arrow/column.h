/* One column's values, gathered in Arrow's layout. */
#ifndef ARROW_COLUMN_H
#define ARROW_COLUMN_H

#include <tailrace/sdk/format.h>

#include "bridge.h"

typedef struct {
  const char* stream_name;
  vector_t type;             /* Without buffers. */
  tr_formatter_t* formatter; /* NULL unless values are converted to text. */
  int64_t unit;              /* Times are cut to a multiple of so many ticks. */

  bool has_nulls;
  uint8_t* validity;
  void* values;
  tr_buffer_t bytes;
} column_t;

/* Values, row after row. */
typedef struct {
  const tr_value_t* values;
  size_t width; /* Of a row. */
  size_t count; /* Of rows. */
  bool padded;  /* As in tr_batch_t. */
} matrix_t;

/* The stream and `from` must outlive it. If `trusted`, its text is valid UTF-8.
 * False if out of memory. */
bool tr_arrow_column_init(column_t* column, const tr_stream_t* stream,
                          const tr_column_t* from, const tr_format_t* format,
                          bool trusted);
void tr_arrow_column_free(column_t* column);
/* Frees only its values. It must grow before it takes more. */
void tr_arrow_column_clear(column_t* column);

/* Makes room for `capacity` rows, a multiple of 8. False if out of memory. */
bool tr_arrow_column_grow(column_t* column, size_t capacity);
/* Stores the rows in as many columns as they have, from row `index` on, in
 * place of any that were there. */
int tr_arrow_columns_put(column_t* columns, size_t index, matrix_t rows,
                         tr_error_t* error);
/* Borrows the column's buffers. */
vector_t tr_arrow_column_vector(const column_t* column);

#endif
