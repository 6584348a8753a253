/* NULL is an empty field, and text is always in quotes. Unless it is raw, a
 * file starts with a byte-order mark, which Excel needs to read UTF-8, and has
 * a guard in front of any text that a spreadsheet could take for a formula. */
#include <tailrace/sdk/format.h>
#include "formats.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

enum { GUARD = '\'' };

typedef struct {
  const tr_stream_t* stream;
  bool raw;
  size_t count;
  tr_formatter_t* formatters[];
} csv_writer_t;

typedef struct {
  json_t* names; /* From the header. */
  bool guarded;
} csv_parser_t;

static void writer_free(void* self) {
  csv_writer_t* writer = self;

  for (size_t i = 0; i < writer->count; i++) {
    tr_formatter_free(writer->formatters[i]);
  }
  free(writer);
}

static void* writer_new(const tr_format_t* format, const tr_stream_t* stream) {
  csv_writer_t* writer = calloc(
      1, sizeof(*writer) + stream->column_count * sizeof(tr_formatter_t*));

  if (!writer) {
    return NULL;
  }
  writer->stream = stream;
  writer->count = stream->column_count;
  for (size_t i = 0; i < writer->count; i++) {
    writer->formatters[i] =
        tr_formatter_new(format, stream, &stream->columns[i]);
    if (!writer->formatters[i]) {
      writer_free(writer);
      return NULL;
    }
  }
  return writer;
}

static void* raw_writer_new(const tr_format_t* format,
                            const tr_stream_t* stream) {
  csv_writer_t* writer = writer_new(format, stream);

  if (writer) {
    writer->raw = true;
  }
  return writer;
}

static bool starts_with(const char* text, size_t size, const char* prefix) {
  return size >= strlen(prefix) && memcmp(text, prefix, strlen(prefix)) == 0;
}

/* Text that starts with the guard gets one too, so that it can be undone. */
static bool needs_guard(const char* text, size_t size) {
  static const char* const full_width[] = {"\uFF1D", "\uFF0B", "\uFF0D",
                                           "\uFF20", NULL};

  while (size > 0 && (*text == ' ' || *text == '\0')) {
    text++;
    size--;
  }
  for (const char* const* sign = full_width; *sign; sign++) {
    if (starts_with(text, size, *sign)) {
      return true;
    }
  }
  return size > 0 && (*text == GUARD || strchr("=+-@\t\r\n", *text));
}

/* Turns the text from `start` to the end of `out` into a quoted field, in
 * place. */
static void quote_text(const csv_writer_t* writer, size_t start,
                       tr_buffer_t* out) {
  if (!tr_buffer_text(out)) {
    return;
  }

  size_t size = out->size - start;
  bool guard = !writer->raw && needs_guard(out->data + start, size);
  size_t added = 2 + guard;
  for (size_t i = start; i < out->size; i++) {
    added += out->data[i] == '"';
  }
  if (!tr_buffer_reserve(out, added)) {
    return;
  }

  char* text = out->data + start;
  char* to = text + size + added;
  *--to = '"';
  /* From the end, until every quote has been doubled. */
  for (; to > text + size + 1 + guard; size--) {
    *--to = text[size - 1];
    if (*to == '"') {
      *--to = '"';
    }
  }
  memmove(text + 1 + guard, text, size);
  text[0] = '"';
  if (guard) {
    text[1] = GUARD;
  }
  out->size += added;
}

static void write_header(void* self, tr_buffer_t* out) {
  const csv_writer_t* writer = self;
  const tr_stream_t* stream = writer->stream;

  tr_buffer_puts(out, writer->raw ? "" : BYTE_ORDER_MARK);
  tr_buffer_puts(
      out, TR_SEQUENCE_COLUMN "," TR_VERSION_COLUMN "," TR_OPERATION_COLUMN);
  for (size_t i = 0; i < stream->column_count; i++) {
    tr_buffer_puts(out, ",");

    size_t start = out->size;
    tr_buffer_puts(out, stream->columns[i].name);
    quote_text(writer, start, out);
  }
  tr_buffer_puts(out, "\n");
}

static int write_record(void* self, const tr_record_t* record, tr_buffer_t* out,
                        tr_error_t* error) {
  const csv_writer_t* writer = self;
  const tr_stream_t* stream = writer->stream;

  append_integer(record->sequence, out);
  tr_buffer_puts(out, ",");
  append_integer(record->version, out);
  tr_buffer_puts(out, ",");
  tr_buffer_puts(out, record->operation);
  for (size_t i = 0; i < stream->column_count; i++) {
    const tr_column_t* column = &stream->columns[i];

    tr_buffer_puts(out, ",");
    if (record->values[i].presence != TR_PRESENT) {
      continue;
    }

    size_t start = out->size;
    if (tr_formatter_append(writer->formatters[i], &record->values[i],
                            record->padded, out, error) != 0) {
      return -1;
    }
    /* Empty binary needs the quotes to differ from NULL. */
    if (column->type == TR_TEXT || out->size == start) {
      quote_text(writer, start, out);
    }
  }
  tr_buffer_puts(out, "\n");
  return 0;
}

/* Unquotes a field in place. Returns what follows it, or NULL. */
static char* parse_quoted(char* at, const char* end, tr_value_t* value) {
  char* start = ++at;
  char* out = start;

  for (; at < end; *out++ = *at++) {
    if (*at == '"' && (++at == end || *at != '"')) {
      *value =
          (tr_value_t){.bytes = {(uint8_t*)start, out - start}, TR_PRESENT};
      return at == end || *at == ',' ? at : NULL;
    }
  }
  return NULL;
}

static char* parse_field(const csv_parser_t* parser, char* at, char* end,
                         tr_value_t* value) {
  char* next;

  if (at < end && *at == '"') {
    next = parse_quoted(at, end, value);
  } else {
    next = memchr(at, ',', end - at);
    next = next ? next : end;
    *value = (tr_value_t){.bytes = {(uint8_t*)at, next - at},
                          .presence = next == at ? TR_NULL : TR_PRESENT};
  }
  if (next && parser->guarded && value->bytes.size > 0 &&
      *value->bytes.data == GUARD) {
    value->bytes.data++;
    value->bytes.size--;
  }
  return next;
}

static line_kind_t parse_line(void* self, char* line, size_t size,
                              tr_file_reader_t* reader) {
  csv_parser_t* parser = self;
  char* end = line + size;
  bool header = !parser->names;

  if (header) {
    parser->names = json_array();
    parser->guarded = starts_with(line, size, BYTE_ORDER_MARK);
    line += parser->guarded ? strlen(BYTE_ORDER_MARK) : 0;
  }
  for (size_t i = 0;; i++, line++) {
    json_t* name = json_array_get(parser->names, i);
    tr_value_t value;

    if (!(line = parse_field(parser, line, end, &value))) {
      return LINE_MALFORMED;
    }
    if (name) {
      tr_file_reader_field(reader, json_string_value(name),
                           json_string_length(name), &value);
    } else if (!header ||
               json_array_append_new(parser->names,
                                     json_stringn((const char*)value.bytes.data,
                                                  value.bytes.size)) != 0) {
      return LINE_MALFORMED;
    }
    if (line == end) {
      return i + 1 != json_array_size(parser->names) ? LINE_MALFORMED
             : header                                ? LINE_HEADER
                                                     : LINE_RECORD;
    }
  }
}

static int read_file(tr_file_reader_t* reader, tr_error_t* error) {
  csv_parser_t parser = {0};
  int status = read_lines(reader, true, parse_line, &parser, error);

  json_decref(parser.names);
  return status;
}

const tr_file_format_t csv_format = {
    .extension = "csv",
    .guards_text = true,
    .writer_new = writer_new,
    .writer_free = writer_free,
    .begin_file = write_header,
    .write = write_record,
    .read = read_file,
};

const tr_file_format_t raw_csv_format = {
    .extension = "csv",
    .writer_new = raw_writer_new,
    .writer_free = writer_free,
    .begin_file = write_header,
    .write = write_record,
    .read = read_file,
};
