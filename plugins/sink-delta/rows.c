/* Between a stream's values and the stored ones. */
#include <tailrace/sdk/pack.h>
#include <tailrace/sdk/parse.h>
#include <tailrace/sdk/text.h>

#include "delta.h"

static tr_value_t integer_value(int64_t integer) {
  return (tr_value_t){.integer = integer, .presence = TR_PRESENT};
}

static tr_value_t text_value(const char* text, size_t size) {
  return (tr_value_t){.bytes = {(const uint8_t*)text, size}, TR_PRESENT};
}

static bool is_timestamp(const tr_column_t* column) {
  return column->type == TR_TIMESTAMP || column->type == TR_TIMESTAMPTZ;
}

bool value_convert(const tr_column_t* from, const tr_column_t* to,
                   tr_value_t* value) {
  __int128 number = value->integer;
  __int128 limit = 1;

  if (!is_number(from) || !is_number(to)) {
    return is_timestamp(from) && is_timestamp(to);
  }
  if (from->type == TR_DECIMAL) {
    memcpy(&number, &value->decimal, sizeof(number));
  }
  for (int scale = from->scale; scale < to->scale; scale++) {
    if (__builtin_mul_overflow(number, 10, &number)) {
      return false;
    }
  }
  for (int scale = from->scale; scale > to->scale; scale--, number /= 10) {
    if (number % 10 != 0) {
      return false;
    }
  }
  if (to->type == TR_INTEGER) {
    limit <<= to->precision - 1;
    value->integer = (int64_t)number;
    return number >= -limit && number < limit;
  }
  for (int i = 0; i < to->precision; i++) {
    limit *= 10;
  }
  memcpy(&value->decimal, &number, sizeof(number));
  return number > -limit && number < limit;
}

/* Whether another database's wider column has made it a decimal, or one with
 * more places. */
static bool is_rescaled(const table_t* table, size_t index) {
  const tr_column_t* column = &table->stream->columns[index];
  const tr_column_t* stored = &table->columns[index];

  return stored->type == TR_DECIMAL &&
         (column->type != TR_DECIMAL || column->scale != stored->scale);
}

int row_encode(table_t* table, tr_operation_t operation, const tr_value_t* row,
               int64_t sequence, int64_t version, tr_error_t* error) {
  const sink_t* sink = table->sink;
  const tr_stream_t* stream = table->stream;
  size_t count =
      stream->append_only ? stream->column_count : stream->data_count;
  tr_value_t* extra = table->values + count;

  for (size_t i = 0; i < count; i++) {
    const tr_column_t* column = &stream->columns[i];

    table->values[i] = row[i];
    if (row[i].presence == TR_ABSENT && !stream->append_only) {
      return tr_fail(error, TR_FAILED,
                     "A change lacks the value of \"%s\", and this sink takes "
                     "only whole rows. Exclude the column, or use another "
                     "replication method.",
                     column->name);
    }
    if (column->key_ordinal && schema_has_rest(table, column)) {
      *extra = integer_value(row[i].time.ticks % sink->time_unit);
      extra++->presence = row[i].presence;
    }
    if (is_rescaled(table, i) && row[i].presence == TR_PRESENT &&
        !value_convert(column, &table->columns[i], &table->values[i])) {
      return tr_fail(error, TR_FAILED,
                     "A value of \"%s\" has more digits than its type allows.",
                     column->name);
    }
    if (row[i].presence == TR_PRESENT && schema_spells_out(sink, column)) {
      tr_buffer_t* text = &table->texts[i];
      tr_column_t widest = {.type = column->type,
                            .scale = TR_ARROW_FRACTION_DIGITS};

      /* The text must stay the same when the column gains digits. */
      text->size = 0;
      tr_format_value(&sink->format, &widest, &row[i], text);
      if (text->failed) {
        return tr_out_of_memory(error);
      }
      table->values[i] = text_value(text->data, text->size);
    }
  }
  if (stream->append_only) {
    const char* name = tr_operation_names[operation];

    extra[0] = text_value(name, strlen(name));
    extra[1] = integer_value(version);
    extra[2] = integer_value(sequence);
  }
  return 0;
}

static bool decode(table_t* table, size_t index, tr_value_t* value) {
  const tr_column_t* column = &table->stream->columns[index];
  tr_buffer_t* scratch = &table->texts[index];

  if (is_rescaled(table, index)) {
    tr_column_t widest = {
        .type = column->type,
        .precision = column->type == TR_INTEGER ? 64 : MAX_DECIMAL_DIGITS,
        .scale = column->scale};

    return value_convert(&table->columns[index], &widest, value);
  }
  scratch->size = 0;
  return (column->type != TR_UUID && !schema_spells_out(table->sink, column)) ||
         tr_parse_value(column, (const char*)value->bytes.data,
                        value->bytes.size, value, scratch);
}

int row_decode(table_t* table, const tr_column_t* column, tr_value_t* value,
               tr_error_t* error) {
  if (value->presence != TR_PRESENT ||
      decode(table, column - table->stream->columns, value)) {
    return 0;
  }
  return tr_fail(error, TR_FAILED,
                 "Its table has a value in \"%s\" that is not of the source's "
                 "type. Load the stream again with tailrace run --reload.",
                 column->name);
}

/* Delta's types keep less than the source's, so a key is packed as it would be
 * read back. */
size_t row_key(table_t* table, const tr_value_t* row, bool is_utf8) {
  const sink_t* sink = table->sink;
  const tr_stream_t* stream = table->stream;
  tr_buffer_t* key = &table->key;

  key->size = 0;
  for (size_t place = first_key_place(stream); place < stream->key_count;
       place++) {
    size_t i = tr_key_column(stream, place);
    tr_column_t column = {.type = stream->columns[i].type};
    tr_value_t value = row[i];

    if (value.presence == TR_PRESENT && column.type == TR_TEXT) {
      const tr_charset_t* charset =
          tr_charset_find(is_utf8 ? NULL : stream->columns[i].encoding);
      tr_buffer_t* text = &table->texts[i];

      text->size = 0;
      if (charset) {
        tr_text_append(
            charset, value.bytes.data, value.bytes.size,
            TR_TEXT_KEY | (sink->format.drop_nul ? TR_TEXT_DROP_NUL : 0), text);
      }
      key->failed |= !charset || text->failed;
      value = text_value(text->data, text->size);
    } else if (value.presence == TR_PRESENT && is_time(&column)) {
      column.type = TR_INTEGER;
      value = integer_value(value.time.ticks / sink->time_unit);
    }
    tr_pack_value(&column, &value, key);
  }

  size_t seen = key->size;
  for (size_t place = 0; place < stream->key_count; place++) {
    size_t i = tr_key_column(stream, place);

    if (schema_has_rest(table, &stream->columns[i]) &&
        row[i].presence == TR_PRESENT && row[i].time.ticks % sink->time_unit) {
      tr_buffer_printf(key, "%zu:%d,", place,
                       (int)(row[i].time.ticks % sink->time_unit));
    }
  }
  return seen;
}
