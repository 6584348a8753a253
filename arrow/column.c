#include "column.h"

#include <tailrace/arrow/writer.h>

enum {
  MAX_DECIMAL_DIGITS = 38,
  TICKS_PER_MICROSECOND = 10,
  MAX_COLUMN_BYTES = 2000 << 20 /* Offsets and page sizes have 31 bits. */
};

static vector_t type_of(const tr_column_t* from, const tr_format_t* format) {
  vector_t vector = {from->name, from->type};
  int precision = from->precision;

  if (from->type == TR_UUID ||
      (from->type == TR_TIMESTAMPTZ && format->keep_offsets)) {
    vector.type = TR_TEXT;
  } else if (from->type == TR_INTEGER) {
    vector.precision = !precision || precision > 32 ? 64
                       : precision > 16             ? 32
                                                    : 16;
  } else if (from->type == TR_DECIMAL) {
    vector.precision = precision ? precision : MAX_DECIMAL_DIGITS;
    vector.scale = from->scale;
  }
  return vector;
}

bool tr_arrow_column_init(column_t* column, const tr_stream_t* stream,
                          const tr_column_t* from, const tr_format_t* format,
                          bool trusted) {
  *column = (column_t){stream->name, type_of(from, format),
                       .unit = TR_TICKS_PER_SECOND};
  for (int i = 0; i < format->fraction_digits && i < TR_ARROW_FRACTION_DIGITS;
       i++) {
    column->unit /= 10;
  }
  if (column->type.type != TR_TEXT || (from->type == TR_TEXT && trusted)) {
    return true;
  }
  column->formatter = tr_formatter_new(format, stream, from);
  return column->formatter != NULL;
}

void tr_arrow_column_free(column_t* column) {
  tr_arrow_column_clear(column);
  tr_formatter_free(column->formatter);
}

void tr_arrow_column_clear(column_t* column) {
  free(column->validity);
  free(column->values);
  tr_buffer_free(&column->bytes);
  column->validity = column->values = NULL;
  column->has_nulls = false;
}

bool tr_arrow_column_grow(column_t* column, size_t capacity) {
  /* There is one offset more than there are rows. */
  size_t size = capacity * vector_bits(&column->type) / 8 + sizeof(int32_t);
  bool is_new = !column->values;
  int32_t* values = realloc(column->values, size);

  if (!values) {
    return false;
  }
  column->values = values;
  if (is_new) {
    values[0] = 0;
  }

  uint8_t* validity = realloc(column->validity, capacity / 8);
  if (validity) {
    column->validity = validity;
  }
  return validity != NULL;
}

/* The functions that store one column take the first value of each row. */
static bool is_present(matrix_t rows, size_t i) {
  return rows.values[i * rows.width].presence == TR_PRESENT;
}

/* A NULL reads as zero, or as empty. */
static const tr_value_t* value_at(matrix_t rows, size_t i) {
  static const tr_value_t zero;

  return is_present(rows, i) ? &rows.values[i * rows.width] : &zero;
}

/* Also clears the bits above it. */
static void set_bit(uint8_t* bits, size_t index, bool value) {
  unsigned shift = index % 8;
  unsigned below = shift ? bits[index / 8] & ((1U << shift) - 1) : 0;

  bits[index / 8] = below | (unsigned)value << shift;
}

/* Most columns have no NULL, so the bits are kept only from the first. */
static void put_validity(column_t* column, size_t index, matrix_t rows) {
  size_t i = 0;

  if (!column->has_nulls) {
    while (i < rows.count && is_present(rows, i)) {
      i++;
    }
    if (i == rows.count) {
      return;
    }
    memset(column->validity, 0xFF, (index + i) / 8 + 1);
    column->has_nulls = true;
  }
  for (; i < rows.count; i++) {
    set_bit(column->validity, index + i, is_present(rows, i));
  }
}

static int64_t microseconds(int64_t ticks, int64_t unit) {
  if (unit > TICKS_PER_MICROSECOND) {
    ticks -= ticks % unit;
  }
  return ticks / TICKS_PER_MICROSECOND;
}

/* Stores each `value` as the `type` that `expression` makes of it. */
#define PUT(type, expression)                                \
  for (size_t i = 0; i < rows.count; i++) {                  \
    const tr_value_t* value = value_at(rows, i);             \
    ((type*)column->values)[index + i] = (type)(expression); \
  }

static void put_integers(column_t* column, size_t index, matrix_t rows) {
  if (column->type.precision == 16) {
    PUT(int16_t, value->integer)
  } else if (column->type.precision == 32) {
    PUT(int32_t, value->integer)
  } else {
    PUT(int64_t, value->integer)
  }
}

static void put_times(column_t* column, size_t index, matrix_t rows) {
  const int64_t unit = column->unit;
  const int64_t epoch =
      column->type.type == TR_TIME
          ? 0
          : TR_UNIX_EPOCH_DAYS * TR_TICKS_PER_DAY / TICKS_PER_MICROSECOND;

  PUT(int64_t, microseconds(value->time.ticks, unit) - epoch)
}

static void put_scalars(column_t* column, size_t index, matrix_t rows) {
  switch (column->type.type) {
    case TR_BOOLEAN:
      for (size_t i = 0; i < rows.count; i++) {
        set_bit(column->values, index + i, value_at(rows, i)->integer != 0);
      }
      break;
    case TR_INTEGER:
      put_integers(column, index, rows);
      break;
    case TR_DECIMAL:
      PUT(unsigned __int128,
          (unsigned __int128)value->decimal.high << 64 | value->decimal.low)
      break;
    case TR_FLOAT32:
      PUT(float, value->real)
      break;
    case TR_FLOAT64:
      PUT(double, value->real)
      break;
    case TR_DATE:
      PUT(int32_t, value->time.ticks / TR_TICKS_PER_DAY - TR_UNIX_EPOCH_DAYS)
      break;
    default:
      put_times(column, index, rows);
  }
}

static int put_bytes(column_t* column, size_t index, matrix_t rows,
                     tr_error_t* error) {
  int32_t* offsets = (int32_t*)column->values + index;
  tr_buffer_t* bytes = &column->bytes;

  bytes->size = offsets[0];
  for (size_t i = 0; i < rows.count; i++) {
    const tr_value_t* value = value_at(rows, i);

    if (!column->formatter) {
      tr_buffer_append(bytes, value->bytes.data, value->bytes.size);
    } else if (value->presence == TR_PRESENT &&
               tr_formatter_append(column->formatter, value, rows.padded, bytes,
                                   error) != 0) {
      return -1;
    }
    offsets[i + 1] = (int32_t)bytes->size;
  }
  if (bytes->size > MAX_COLUMN_BYTES) {
    tr_error_set(error, TR_FAILED,
                 "Column \"%s\" has a value that is too large for Parquet and "
                 "Arrow. Leave the column out.",
                 column->type.name);
    error->stream = column->stream_name;
    return -1;
  }
  return bytes->failed ? tr_out_of_memory(error) : 0;
}

int tr_arrow_columns_put(column_t* columns, size_t index, matrix_t rows,
                         tr_error_t* error) {
  for (column_t* column = columns; column < columns + rows.width;
       column++, rows.values++) {
    put_validity(column, index, rows);
    if (column->type.type != TR_TEXT && column->type.type != TR_BINARY) {
      put_scalars(column, index, rows);
    } else if (put_bytes(column, index, rows, error) != 0) {
      return -1;
    }
  }
  return 0;
}

vector_t tr_arrow_column_vector(const column_t* column) {
  vector_t vector = column->type;

  vector.validity = column->has_nulls ? column->validity : NULL;
  vector.values = column->values;
  vector.bytes = (const uint8_t*)(column->bytes.data ? column->bytes.data : "");
  return vector;
}
