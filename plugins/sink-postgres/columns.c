/* The type that each of a stream's columns gets, and whether a column that
 * exists holds every value of it exactly. */
#include <tailrace/sdk/charset.h>

#include "postgres.h"

/* Type modifiers of numeric and varchar count a header of this size. */
enum { MODIFIER_OFFSET = 4 };

/* The digits before and after the point. */
typedef struct {
  int whole, scale;
} digits_t;

static void set_type(field_t* field, pg_type_t type, const char* declaration) {
  field->type = type;
  snprintf(field->declaration, sizeof(field->declaration), "%s", declaration);
}

void field_set_text(field_t* field) {
  set_type(field, PG_TEXT, "text");
}

static void choose_type(field_t* field, const tr_format_t* format) {
  static const struct {
    pg_type_t type;
    const char* name;
  } types[] = {[TR_BOOLEAN] = {PG_BOOLEAN, "boolean"},
               [TR_INTEGER] = {PG_BIGINT, "bigint"},
               [TR_DECIMAL] = {PG_NUMERIC, "numeric"},
               [TR_FLOAT32] = {PG_REAL, "real"},
               [TR_FLOAT64] = {PG_DOUBLE, "double precision"},
               [TR_DATE] = {PG_DATE, "date"},
               [TR_TIME] = {PG_TIME, "time"},
               [TR_TIMESTAMP] = {PG_TIMESTAMP, "timestamp"},
               [TR_TIMESTAMPTZ] = {PG_TIMESTAMPTZ, "timestamptz"},
               [TR_UUID] = {PG_UUID, "uuid"},
               [TR_TEXT] = {PG_TEXT, "text"},
               [TR_BINARY] = {PG_BYTEA, "bytea"}};
  const tr_column_t* from = field->from;

  set_type(field, types[from->type].type, types[from->type].name);
  if (from->type == TR_INTEGER && from->precision && from->precision <= 16) {
    set_type(field, PG_SMALLINT, "smallint");
  } else if (from->type == TR_INTEGER && from->precision &&
             from->precision <= 32) {
    set_type(field, PG_INTEGER, "integer");
  } else if (from->type == TR_DECIMAL && from->precision) {
    snprintf(field->declaration, sizeof(field->declaration), "numeric(%d,%d)",
             from->precision, from->scale);
  } else if (from->type == TR_TIMESTAMPTZ && format->keep_offsets) {
    field_set_text(field); /* timestamptz keeps only the instant. */
  }
  if (from->type == TR_TIME || from->type == TR_TIMESTAMP ||
      from->type == TR_TIMESTAMPTZ) {
    field->loses_digits = from->scale > format->fraction_digits;
    field->unit = TR_TICKS_PER_SECOND;
    for (int i = 0; i < from->scale && i < format->fraction_digits; i++) {
      field->unit /= 10;
    }
  }
}

int fields_make(const postgres_t* pg, table_t* table, tr_error_t* error) {
  const tr_stream_t* stream = table->stream;
  size_t count =
      stream->append_only ? stream->column_count : stream->data_count;

  if (!(table->fields = calloc(count + 1, sizeof(field_t)))) {
    return tr_out_of_memory(error);
  }
  table->field_count = count;
  for (size_t i = 0; i < count; i++) {
    field_t* field = &table->fields[i];
    tr_format_t format = pg->format;

    field->from = &stream->columns[i];
    name_column(table, field->from->name, field->name);
    choose_type(field, &pg->format);
    if (field->from->type == TR_TEXT &&
        !tr_charset_find(field->from->encoding)) {
      return tr_fail(error, TR_FAILED,
                     "Column \"%s\" is in %s, which iconv cannot convert. "
                     "Install its converter, or leave the column out.",
                     field->from->name, field->from->encoding);
    }
    /* Without its NUL, a key could be another row's. */
    format.drop_nul &= !field->from->key_ordinal;
    if (!(field->formatter = tr_formatter_new(&format, stream, field->from))) {
      return tr_out_of_memory(error);
    }
    table->has_key_rest |= is_key(table, i) && field->loses_digits;
  }
  table->marks_deletes = strcmp(pg->options->deletes, "mark") == 0 &&
                         stream->key_count > 0 && !stream->append_only;
  return 0;
}

void fields_free(table_t* table) {
  for (size_t i = 0; i < table->field_count; i++) {
    tr_formatter_free(table->fields[i].formatter);
  }
  free(table->fields);
}

/* 0 for any other type. */
static int integer_digits(pg_type_t type) {
  return type == PG_SMALLINT  ? 5
         : type == PG_INTEGER ? 10
         : type == PG_BIGINT  ? 19
                              : 0;
}

static fit_t fit_number(const field_t* field, pg_type_t type, int modifier,
                        char wider[32]) {
  const tr_column_t* from = field->from;
  digits_t wanted = {integer_digits(field->type), 0};
  digits_t has = {integer_digits(type), 0};

  if (wanted.whole && has.whole) {
    return wanted.whole <= has.whole ? FITS : WIDENS;
  }
  if (type == PG_NUMERIC && modifier < 0) {
    return FITS;
  }
  if (type == PG_NUMERIC) {
    has.scale = (modifier - MODIFIER_OFFSET) & 0xFFFF;
    has.whole = ((modifier - MODIFIER_OFFSET) >> 16) - has.scale;
  }
  if ((type != PG_NUMERIC && !has.whole) || has.whole < 0) {
    return DIFFERS;
  }
  if (field->type == PG_NUMERIC && !from->precision) {
    return WIDENS;
  }
  if (field->type == PG_NUMERIC) {
    wanted = (digits_t){from->precision - from->scale, from->scale};
  }
  if (type == PG_NUMERIC && wanted.whole <= has.whole &&
      wanted.scale <= has.scale) {
    return FITS;
  }

  int scale = wanted.scale > has.scale ? wanted.scale : has.scale;
  snprintf(wider, 32, "numeric(%d,%d)",
           (wanted.whole > has.whole ? wanted.whole : has.whole) + scale,
           scale);
  return WIDENS;
}

fit_t field_fit(const field_t* field, const json_t* column, char wider[32]) {
  pg_type_t type = json_integer_value(json_object_get(column, "type"));
  int modifier = (int)json_integer_value(json_object_get(column, "modifier"));
  const tr_column_t* from = field->from;

  memcpy(wider, field->declaration, sizeof(field->declaration));
  if (from->key_ordinal && is_set(column, "is_inexact")) {
    return DIFFERS; /* Under its collation, two keys could count as one. */
  }
  if (field->type == PG_NUMERIC || integer_digits(field->type)) {
    return fit_number(field, type, modifier, wider);
  }
  if (field->type == PG_REAL && type == PG_DOUBLE) {
    return FITS;
  }
  if (field->type == PG_DOUBLE && type == PG_REAL) {
    return WIDENS;
  }
  if (field->type == PG_TEXT && type == PG_VARCHAR) {
    bool holds = modifier < 0 || (from->type == TR_TEXT && from->length > 0 &&
                                  from->length <= modifier - MODIFIER_OFFSET);

    return holds ? FITS : WIDENS;
  }
  if (type != field->type) {
    return DIFFERS;
  }
  /* A time with fewer digits would round. */
  return modifier >= 0 && modifier < MAX_DIGITS && modifier < from->scale
             ? WIDENS
             : FITS;
}
