#include "values/format.h"

#include <math.h>

#include "values/converter.h"
#include "values/digits.h"
#include "values/shortest.h"

typedef unsigned __int128 uint128_t;

const char* const tr_operation_names[] = {
    [TR_LOAD] = "load",     [TR_INSERT] = "insert", [TR_UPDATE] = "update",
    [TR_BEFORE] = "before", [TR_DELETE] = "delete", NULL};

const tr_format_t tr_format_exact = {
    .fraction_digits = 7, .keep_offsets = true, .use_date_datatype = true};

static char* write_boolean(char* out, const tr_value_t* value, int scale) {
  return value->integer ? mempcpy(out, "true", 4) : mempcpy(out, "false", 5);
}

static char* write_integer(char* out, const tr_value_t* value, int scale) {
  uint64_t magnitude = (uint64_t)value->integer;

  if (value->integer < 0) {
    *out++ = '-';
    magnitude = -magnitude;
  }
  return digits_unsigned(out, magnitude);
}

/* A magnitude in units of 10^-scale, with a scale of 1 to 19. */
static inline char* write_fixed(char* out, uint64_t magnitude, int scale) {
  uint64_t unit = tr_digits_powers[scale];
  uint64_t fraction = magnitude % unit;

  out = digits_unsigned(out, magnitude / unit);
  *out = '.';
  return digits_padded(out + 1, fraction, scale);
}

/* The `count` digits at `out` get a point before their last `scale`. */
static char* insert_point(char* out, int count, int scale) {
  if (scale == 0) {
    return out + count;
  }
  memmove(out + count - scale + 1, out + count - scale, scale);
  out[count - scale] = '.';
  return out + count + 1;
}

__attribute__((noinline)) static char* write_wide(char* out,
                                                  uint128_t magnitude,
                                                  int scale) {
  uint64_t high = (uint64_t)(magnitude / tr_digits_powers[19]);
  int count = digits_count(high) > scale - 18 ? digits_count(high) : scale - 18;

  digits_padded(digits_padded(out, high, count),
                (uint64_t)(magnitude % tr_digits_powers[19]), 19);
  return insert_point(out, count + 19, scale);
}

static char* write_decimal(char* out, const tr_value_t* value, int scale) {
  uint128_t magnitude =
      (uint128_t)(uint64_t)value->decimal.high << 64 | value->decimal.low;

  if (value->decimal.high < 0) {
    *out++ = '-';
    magnitude = -magnitude;
  }
  if (magnitude >> 64 || scale >= MAX_DIGITS_64) {
    return write_wide(out, magnitude, scale);
  }
  switch (scale) { /* For the usual scales, a constant spares a division. */
    case 0:
      return digits_unsigned(out, (uint64_t)magnitude);
    case 2:
      return write_fixed(out, (uint64_t)magnitude, 2);
    case 4:
      return write_fixed(out, (uint64_t)magnitude, 4);
    default:
      return write_fixed(out, (uint64_t)magnitude, scale);
  }
}

/* Laid out as Python does it, which loaders are used to: 5.0, 0.001, 1e-05. */
static char* write_shortest(char* out, shortest_t number) {
  int count = digits_count(number.digits);
  int point = count + number.exponent;

  if (point < -3 || point > 16) {
    int exponent = abs(point - 1);

    out = count > 1 ? write_fixed(out, number.digits, count - 1)
                    : digits_unsigned(out, number.digits);
    out = mempcpy(out, point > 0 ? "e+" : "e-", 2);
    return digits_padded(out, exponent, exponent < 100 ? 2 : 3);
  }
  if (point <= 0) {
    return digits_padded(mempcpy(out, "0.", 2), number.digits, count - point);
  }
  if (point >= count) {
    out =
        digits_unsigned(out, number.digits * tr_digits_powers[number.exponent]);
    return mempcpy(out, ".0", 2);
  }
  return write_fixed(out, number.digits, count - point);
}

/* `bits` is the width of the float. */
static char* write_real(char* out, const tr_value_t* value, int bits) {
  if (!isfinite(value->real)) {
    return NULL;
  }
  if (signbit(value->real)) {
    *out++ = '-';
  }
  if (value->real == 0) {
    return mempcpy(out, "0.0", 3);
  }
  return write_shortest(out, bits == 32 ? tr_shortest_float((float)value->real)
                                        : tr_shortest_double(value->real));
}

/* Counting from 1 March of the year 0 puts each leap day last in its year, and
 * makes a month 65536 / 2141 days long, near enough. */
static inline char* write_day(char* out, int64_t ticks) {
  uint32_t days = (uint32_t)((uint64_t)ticks / TR_TICKS_PER_DAY) + 306;
  uint32_t century = (4 * days + 3) / 146097;
  uint32_t in_century = (4 * days + 3) % 146097 | 3;
  uint32_t in_year = in_century % 1461 / 4;
  uint32_t month_and_day = 2141 * in_year + 197913;
  uint32_t month = month_and_day >> 16; /* 3 to 14. */
  uint32_t year = 100 * century + in_century / 1461 + (month > 12);

  /* The remainder keeps a plugin's impossible date within the table. */
  digits_four(out, year % 10000);
  out[4] = out[7] = '-';
  digits_two(out + 5, month > 12 ? month - 12 : month);
  return digits_two(out + 8, (month_and_day & 0xFFFF) / 2141 + 1);
}

static inline char* write_time_of_day(char* out, int64_t ticks, int scale) {
  uint64_t in_day = (uint64_t)ticks % TR_TICKS_PER_DAY;
  uint32_t seconds = (uint32_t)(in_day / TR_TICKS_PER_SECOND);

  /* The point covers the first of these eight digits, which is a zero. */
  digits_eight(out + 8, in_day % TR_TICKS_PER_SECOND);
  digits_two(out, seconds / 60 / 60);
  digits_two(out + 3, seconds / 60 % 60);
  digits_two(out + 6, seconds % 60);
  out[2] = out[5] = ':';
  out[8] = '.';
  return out + (scale ? 9 + scale : 8);
}

static inline char* write_timestamp(char* out, int64_t ticks, int scale) {
  out = write_day(out, ticks);
  *out = 'T';
  return write_time_of_day(out + 1, ticks, scale);
}

static char* write_date(char* out, const tr_value_t* value, int scale) {
  return write_day(out, value->time.ticks);
}

static char* write_time(char* out, const tr_value_t* value, int scale) {
  return write_time_of_day(out, value->time.ticks, scale);
}

static char* write_utc(char* out, const tr_value_t* value, int scale) {
  return mempcpy(write_timestamp(out, value->time.ticks, scale), "+00:00", 6);
}

static char* write_midnight(char* out, const tr_value_t* value, int scale) {
  return mempcpy(write_day(out, value->time.ticks), "T00:00:00+00:00", 15);
}

static char* write_zoneless(char* out, const tr_value_t* value, int scale) {
  return write_timestamp(out, value->time.ticks, scale);
}

static char* write_local(char* out, const tr_value_t* value, int scale) {
  int offset = value->time.offset;

  out = write_timestamp(
      out, value->time.ticks + offset * 60 * TR_TICKS_PER_SECOND, scale);
  *out++ = offset < 0 ? '-' : '+';
  out = digits_two(out, abs(offset) / 60 % 100);
  *out++ = ':';
  return digits_two(out, abs(offset) % 60);
}

static char* write_uuid(char* out, const tr_value_t* value, int scale) {
  digits_of_bytes(out, value->uuid, 4);
  digits_of_bytes(out + 9, value->uuid + 4, 2);
  digits_of_bytes(out + 14, value->uuid + 6, 2);
  digits_of_bytes(out + 19, value->uuid + 8, 2);
  out[8] = out[13] = out[18] = out[23] = '-';
  return digits_of_bytes(out + 24, value->uuid + 10, 6);
}

scalar_t tr_format_scalar(const tr_format_t* format,
                          const tr_column_t* column) {
  bool as_text = format->use_singer_decimal;
  bool zoned = !format->omit_zones && !format->loader_guesses_headers;
  scalar_cb utc = zoned ? write_utc : write_zoneless;
  scalar_cb midnight = zoned ? write_midnight : write_zoneless;
  int digits = column->scale < format->fraction_digits
                   ? column->scale
                   : (int)format->fraction_digits;

  switch (column->type) {
    case TR_BOOLEAN:
      return (scalar_t){write_boolean, 0, false};
    case TR_INTEGER:
      return (scalar_t){write_integer, 0, false};
    case TR_DECIMAL:
      return (scalar_t){
          write_decimal, column->scale,
          as_text || (is_exact_wide(format, column) && column->scale)};
    case TR_FLOAT32:
      return (scalar_t){write_real, 32, as_text};
    case TR_FLOAT64:
      return (scalar_t){write_real, 64, as_text};
    case TR_DATE:
      return (scalar_t){format->use_date_datatype ? write_date : midnight, 0,
                        true};
    case TR_TIME:
      return (scalar_t){write_time, digits, true};
    case TR_TIMESTAMP:
      return (scalar_t){utc, digits, true};
    case TR_TIMESTAMPTZ:
      return (scalar_t){format->keep_offsets && zoned ? write_local : utc,
                        digits, true};
    case TR_UUID:
      return (scalar_t){write_uuid, 0, true};
    default:
      return (scalar_t){NULL, 0, true};
  }
}

void tr_format_hex(const void* bytes, size_t size, tr_buffer_t* out) {
  char* room = tr_buffer_reserve(out, 2 * size);

  if (room) {
    digits_of_bytes(room, bytes, size);
    out->size += 2 * size;
  }
}

unsigned tr_format_text_flags(const tr_format_t* format,
                              const tr_column_t* column) {
  return (format->drop_nul ? TR_TEXT_DROP_NUL : 0) |
         (column->key_ordinal ? TR_TEXT_KEY : 0);
}

int tr_format_refuse(const tr_stream_t* stream, const tr_column_t* column,
                     tr_error_t* error) {
  const char* encoding = column->encoding ? column->encoding : "UTF-8";

  if (column->type != TR_TEXT) {
    tr_error_set(error, TR_FAILED,
                 "Column \"%s\" holds NaN or infinity, which JSON cannot "
                 "express. Correct the value, or leave the column out.",
                 column->name);
  } else if (column->key_ordinal) {
    tr_error_set(error, TR_FAILED,
                 "Key column \"%s\" holds %s text with no exact form in "
                 "Unicode: invalid bytes, or a rare code for a character that "
                 "has another. Two keys could become one. Correct the value, "
                 "then load the stream again.",
                 column->name, encoding);
  } else {
    tr_error_set(error, TR_FAILED,
                 "Column \"%s\" holds bytes that are not valid %s text, such "
                 "as a character cut in half. Correct the value, leave the "
                 "column out, or set replace_invalid_text to send U+FFFD for "
                 "such bytes.",
                 column->name, encoding);
  }
  error->stream = stream->name;
  return -1;
}

struct tr_formatter_s {
  const tr_stream_t* stream;
  const tr_column_t* column;
  scalar_t scalar;
  converter_t text; /* Zeroed for another type, or if the charset is missing. */
  bool may_replace;
};

static inline tr_formatter_t formatter_of(const tr_format_t* format,
                                          const tr_stream_t* stream,
                                          const tr_column_t* column) {
  const tr_charset_t* charset =
      column->type == TR_TEXT ? tr_charset_find(column->encoding) : NULL;

  format = format ? format : &tr_format_exact;
  return (tr_formatter_t){
      stream, column, tr_format_scalar(format, column),
      charset ? tr_converter(charset, tr_format_text_flags(format, column))
              : (converter_t){0},
      may_replace(format, column)};
}

static inline void append_scalar(scalar_t scalar, const tr_value_t* value,
                                 tr_buffer_t* out) {
  char* room = tr_buffer_reserve(out, SCALAR_SIZE);
  char* end = room ? scalar.write(room, value, scalar.scale) : NULL;

  if (end) {
    out->size += end - room;
  } else if (room) {
    tr_buffer_puts(out, isnan(value->real) ? "NaN"
                        : value->real > 0  ? "Infinity"
                                           : "-Infinity");
  }
}

static inline void append_value(tr_formatter_t* formatter,
                                const tr_value_t* value, bool padded,
                                tr_buffer_t* out) {
  if (formatter->text.convert) {
    tr_converter_append(&formatter->text, value->bytes.data, value->bytes.size,
                        padded, out);
  } else if (formatter->scalar.write) {
    append_scalar(formatter->scalar, value, out);
  } else if (formatter->column->type == TR_BINARY) {
    tr_format_hex(value->bytes.data, value->bytes.size, out);
  } else {
    out->failed = true;
  }
}

tr_formatter_t* tr_formatter_new(const tr_format_t* format,
                                 const tr_stream_t* stream,
                                 const tr_column_t* column) {
  tr_formatter_t* formatter = malloc(sizeof(*formatter));

  if (formatter) {
    *formatter = formatter_of(format, stream, column);
  }
  return formatter;
}

void tr_formatter_free(tr_formatter_t* formatter) {
  free(formatter);
}

int tr_formatter_append(tr_formatter_t* formatter, const tr_value_t* value,
                        bool padded, tr_buffer_t* out, tr_error_t* error) {
  formatter->text.replaced = false;
  append_value(formatter, value, padded, out);
  if (formatter->text.replaced && !formatter->may_replace) {
    return tr_format_refuse(formatter->stream, formatter->column, error);
  }
  return out->failed ? tr_out_of_memory(error) : 0;
}

void tr_format_value(const tr_format_t* format, const tr_column_t* column,
                     const tr_value_t* value, tr_buffer_t* out) {
  tr_formatter_t formatter = formatter_of(format, NULL, column);

  formatter.text.flags &= ~TR_TEXT_KEY;
  append_value(&formatter, value, false, out);
}

int tr_format_checked(const tr_format_t* format, const tr_stream_t* stream,
                      const tr_column_t* column, const tr_value_t* value,
                      tr_buffer_t* out, tr_error_t* error) {
  tr_formatter_t formatter = formatter_of(format, stream, column);

  return tr_formatter_append(&formatter, value, false, out, error);
}
