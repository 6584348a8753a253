/* Rows in the binary format of COPY: a count of values, then for each its size
 * and its bytes, all big-endian. */
#include <endian.h>
#include <inttypes.h>

#include "postgres.h"

typedef unsigned __int128 uint128_t;

enum {
  MAX_SCALAR_SIZE = 40, /* A numeric of 39 digits, with its size. */
  MAX_VALUE_SIZE = 1000 << 20,
  NUMERIC_BASE = 10000,
  NUMERIC_NEGATIVE = 0x4000
};

static char* put16(char* out, uint16_t value) {
  value = htobe16(value);
  return mempcpy(out, &value, sizeof(value));
}

static char* put32(char* out, uint32_t value) {
  value = htobe32(value);
  return mempcpy(out, &value, sizeof(value));
}

static char* put64(char* out, uint64_t value) {
  value = htobe64(value);
  return mempcpy(out, &value, sizeof(value));
}

/* Digits of base 10,000, with the point between two of them. */
static char* put_numeric(char* out, __int128 number, int scale) {
  static const uint16_t powers[] = {1, 10, 100, 1000};
  uint128_t magnitude = number < 0 ? -(uint128_t)number : (uint128_t)number;
  uint16_t digits[12];
  int count = 0;

  if (scale % 4) {
    uint16_t unit = powers[scale % 4];
    uint128_t above =
        magnitude >> 64 ? magnitude / unit : (uint64_t)magnitude / unit;

    digits[count++] = (magnitude - above * unit) * (NUMERIC_BASE / unit);
    magnitude = above;
  }
  for (; magnitude >> 64; magnitude /= NUMERIC_BASE) {
    digits[count++] = magnitude % NUMERIC_BASE;
  }
  for (uint64_t rest = magnitude; rest; rest /= NUMERIC_BASE) {
    digits[count++] = rest % NUMERIC_BASE;
  }
  out = put16(put32(out, 8 + 2 * count), count);
  out = put16(out, count - (scale + 3) / 4 - 1);
  out = put16(put16(out, number < 0 ? NUMERIC_NEGATIVE : 0), scale);
  while (count > 0) {
    out = put16(out, digits[--count]);
  }
  return out;
}

/* Cuts the time to a multiple of `unit`, and never rounds. */
static char* put_time(char* out, int64_t ticks, int64_t unit, int64_t epoch) {
  return put64(put32(out, 8),
               (ticks - ticks % unit - epoch) / TICKS_PER_MICROSECOND);
}

static char* put_scalar(char* out, const field_t* field,
                        const tr_value_t* value) {
  union {
    float real;
    uint32_t bits;
  } single;

  switch (field->type) {
    case PG_BOOLEAN:
      out = put32(out, 1);
      *out = (char)(value->integer != 0);
      return out + 1;
    case PG_SMALLINT:
      return put16(put32(out, 2), value->integer);
    case PG_INTEGER:
      return put32(put32(out, 4), value->integer);
    case PG_BIGINT:
    case PG_DOUBLE: /* Its bits. */
      return put64(put32(out, 8), value->integer);
    case PG_REAL:
      single.real = (float)value->real;
      return put32(put32(out, 4), single.bits);
    case PG_NUMERIC:
      if (field->from->type == TR_INTEGER) {
        return put_numeric(out, value->integer, 0);
      }
      return put_numeric(
          out,
          (__int128)((uint128_t)value->decimal.high << 64 | value->decimal.low),
          field->from->scale);
    case PG_DATE:
      return put32(put32(out, 4),
                   value->time.ticks / TR_TICKS_PER_DAY - EPOCH_DAYS);
    case PG_TIME:
      return put_time(out, value->time.ticks, field->unit, 0);
    case PG_UUID:
      return mempcpy(put32(out, 16), value->uuid, 16);
    default:
      return put_time(out, value->time.ticks, field->unit, EPOCH_TICKS);
  }
}

static void append_null(tr_buffer_t* out) {
  tr_buffer_append(out, "\377\377\377\377", 4);
}

static void append_bytes(tr_buffer_t* out, const void* bytes, size_t size) {
  char* room = tr_buffer_reserve(out, 4 + size);

  if (room) {
    out->size += 4;
    put32(room, size);
    tr_buffer_append(out, bytes, size);
  }
}

static void append_scalar(tr_buffer_t* out, const field_t* field,
                          const tr_value_t* value) {
  char* room = tr_buffer_reserve(out, MAX_SCALAR_SIZE);

  if (room) {
    out->size += put_scalar(room, field, value) - room;
  }
}

static void append_integer(tr_buffer_t* out, pg_type_t type, int64_t integer) {
  append_scalar(out, &(field_t){.type = type},
                &(tr_value_t){.integer = integer});
}

static int refuse_size(const field_t* field, tr_error_t* error) {
  return tr_fail(error, TR_FAILED,
                 "Column \"%s\" has a value that is too large for PostgreSQL. "
                 "Leave the column out.",
                 field->from->name);
}

static int append_text(const field_t* field, const tr_value_t* value,
                       tr_buffer_t* out, tr_error_t* error) {
  const tr_column_t* from = field->from;

  append_null(out); /* Room for the size. */

  size_t start = out->size;
  if (tr_formatter_append(field->formatter, value, false, out, error) != 0) {
    return -1;
  }

  size_t size = out->size - start;
  if (memchr(out->data + start, '\0', size)) {
    return tr_fail(
        error, TR_FAILED,
        "Column \"%s\" holds a NUL character, which PostgreSQL "
        "cannot store. %s",
        from->name,
        from->key_ordinal
            ? "It is in the key, where drop_nul could make two rows "
              "one. Correct the value, or choose another key."
            : "Set \"drop_nul\": true to leave such characters out.");
  }
  put32(out->data + start - 4, size);
  return size > MAX_VALUE_SIZE ? refuse_size(field, error) : 0;
}

static int append_fields(const table_t* table, const tr_value_t* row,
                         bool key_only, tr_buffer_t* out, tr_error_t* error) {
  for (size_t i = 0; i < table->field_count; i++) {
    const field_t* field = &table->fields[i];
    const tr_value_t* value = &row[i];

    if (value->presence != TR_PRESENT || (key_only && !is_key(table, i))) {
      append_null(out);
    } else if (field->type == PG_TEXT || field->type == PG_VARCHAR) {
      if (append_text(field, value, out, error)) {
        return -1;
      }
    } else if (field->type != PG_BYTEA) {
      append_scalar(out, field, value);
    } else if (value->bytes.size <= MAX_VALUE_SIZE) {
      append_bytes(out, value->bytes.data, value->bytes.size);
    } else {
      return refuse_size(field, error);
    }
  }
  return 0;
}

/* The place in the key and the lost ticks of each time that has lost any, so
 * that the text stays the same when a key column gains a digit. */
static void append_key_rest(const table_t* table, const tr_value_t* row,
                            tr_buffer_t* out) {
  append_null(out); /* Room for the size. */

  size_t start = out->size;
  for (size_t i = 0; i < table->field_count; i++) {
    const field_t* field = &table->fields[i];

    if (is_key(table, i) && field->loses_digits &&
        row[i].time.ticks % field->unit) {
      tr_buffer_printf(out, "%s%d:%" PRId64, out->size > start ? " " : "",
                       field->from->key_ordinal,
                       row[i].time.ticks % field->unit);
    }
  }
  if (!out->failed) {
    put32(out->data + start - 4, out->size - start);
  }
}

/* A repair of a stream that sees no deletes brings no time. */
static void append_deleted_at(const table_t* table, const tr_value_t* row,
                              tr_buffer_t* out) {
  const tr_value_t* value = &row[table->stream->column_count - 1];

  if (table->stream->sees_deletes && value->presence == TR_PRESENT) {
    append_scalar(
        out, &(field_t){.type = PG_TIMESTAMPTZ, .unit = TICKS_PER_MICROSECOND},
        value);
  } else {
    append_null(out);
  }
}

static void append_count(tr_buffer_t* out, size_t count) {
  char bytes[2];

  put16(bytes, count);
  tr_buffer_append(out, bytes, sizeof(bytes));
}

int encode_row(postgres_t* pg, table_t* table, const tr_batch_t* batch,
               size_t index, tr_buffer_t* out, tr_error_t* error) {
  const tr_value_t* row = tr_batch_row(batch, index);
  tr_operation_t operation = batch->operations[index];
  bool staged = is_change(table, operation);
  tr_buffer_t* absent = &pg->scratch;
  tr_merge_op_t op;

  if (table->stream->append_only) {
    append_count(out, table->field_count + 2);
    if (append_fields(table, row, false, out, error)) {
      return -1;
    }
    append_bytes(out, tr_operation_names[operation],
                 strlen(tr_operation_names[operation]));
    append_integer(out, PG_BIGINT, batch->version);
    return 0;
  }

  if (tr_merge_classify(table->stream, operation, row, &op, absent, error)) {
    return -1;
  }
  append_count(out, (staged ? 3 : 0) + table->field_count +
                        table->has_key_rest + table->marks_deletes);
  if (staged) {
    tr_merge_note_change(&table->base, op, absent->data);
    table->added.rows++;
    table->added.writes += operation != TR_DELETE;
    table->added.updates += operation == TR_UPDATE;
    append_integer(out, PG_BIGINT, ++table->base.progress.staged);
    append_integer(out, PG_SMALLINT, op);
    if (absent->size > 0) {
      append_bytes(out, absent->data, absent->size);
    } else {
      append_null(out);
    }
  }
  if (append_fields(table, row, op == TR_MERGE_DELETE, out, error)) {
    return -1;
  }
  if (table->has_key_rest) {
    append_key_rest(table, row, out);
  }
  if (table->marks_deletes) {
    append_deleted_at(table, row, out);
  }
  return 0;
}
