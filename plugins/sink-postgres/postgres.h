/* sink-postgres: keeps a copy of the streams in a PostgreSQL database. It is a
 * dialect of <tailrace/sdk/merge.h>. All rows travel by binary COPY:
 *
 *   a load's      to a load table with no index, which is then renamed, or
 *                 merged into the table if that exists
 *   changes       to a temporary stage, which the commit merges, or moves to a
 *                 durable stage if the table has to wait
 *   a history's   straight to its table */
#ifndef SINK_POSTGRES_POSTGRES_H
#define SINK_POSTGRES_POSTGRES_H

#include <libpq-fe.h>
#include <pthread.h>

#include <tailrace/sdk/format.h>
#include <tailrace/sdk/merge.h>

/* The columns that the sink may add to a table. */
#define DELETED_AT "_sdc_deleted_at"
#define KEY_REST "_sdc_key_rest" /* The digits that were cut from the key. */
#define OPERATION "_sdc_op"
#define VERSION "_sdc_table_version"
#define SEQUENCE "_sdc_seq"

/* The SQLSTATEs that the sink acts on. */
#define UNIQUE_VIOLATION "23505"
#define FOREIGN_KEY_VIOLATION "23503"
#define EXCLUSION_VIOLATION "23P01"
#define LOCK_NOT_AVAILABLE "55P03"

enum { NAME_SIZE = 64, MAX_DIGITS = 6 /* Of a second. */ };

/* PostgreSQL counts microseconds from 2000-01-01. */
#define TICKS_PER_MICROSECOND 10
#define EPOCH_DAYS 730119
#define EPOCH_TICKS (EPOCH_DAYS * TR_TICKS_PER_DAY)

typedef struct {
  const char* url;
  const char* host;
  const char* port;
  const char* database;
  const char* user;
  const char* password;
  const char* sslmode;
  const char* ca_file;
  const char* deletes;
  tr_merge_options_t merge;
} options_t;

/* The types that the sink writes, by their fixed oids. */
typedef enum {
  PG_BOOLEAN = 16,
  PG_BYTEA = 17,
  PG_BIGINT = 20,
  PG_SMALLINT = 21,
  PG_INTEGER = 23,
  PG_TEXT = 25,
  PG_REAL = 700,
  PG_DOUBLE = 701,
  PG_VARCHAR = 1043,
  PG_DATE = 1082,
  PG_TIME = 1083,
  PG_TIMESTAMP = 1114,
  PG_TIMESTAMPTZ = 1184,
  PG_NUMERIC = 1700,
  PG_UUID = 2950
} pg_type_t;

/* One of a stream's columns, as PostgreSQL gets it. */
typedef struct {
  const tr_column_t* from;
  char name[NAME_SIZE];
  pg_type_t type;
  char declaration[32];
  tr_formatter_t* formatter; /* Owned. For a value that is stored as text. */
  int64_t unit;              /* Times are cut to a multiple of these ticks. */
  bool loses_digits;         /* That can change a value. */
  bool is_generated;         /* The table computes it, so it is not written. */
} field_t;

typedef struct table_s table_t;

/* Rows in COPY's binary format, on their way to the server. */
typedef struct {
  tr_buffer_t rows;
  bool started; /* Its COPY is queued or in progress. */
} copy_t;

struct table_s {
  tr_merge_table_t base;
  const tr_stream_t* stream;
  char schema[NAME_SIZE], name[NAME_SIZE]; /* base.name points to these. */
  field_t* fields;
  size_t field_count;
  bool marks_deletes;
  bool has_key_rest;
  /* "" or, in a shared table, " AND " and the condition for our own rows. */
  tr_buffer_t scope;

  /* The table as it is, from the catalog; NULL while it is missing. The table_t
   * owns a reference to this and to the next. */
  json_t* details;
  json_t* stored_key;      /* The key that it was given, or NULL. */
  bool stored_marks;       /* It may hold rows that are marked as deleted. */
  bool stored_key_rest;    /* It was given that column. */
  tr_buffer_t alterations; /* Clauses of ALTER TABLE, each after a comma. */
  tr_buffer_t retyped;     /* The columns that they give a type, as literals. */
  const field_t* misfit;   /* Only a load can give it its new type. */
  bool rekeys;             /* Only a load can give the table its new key. */
  bool lacks_key;          /* No unique index has just the key's columns. */
  bool has_other_unique;   /* Beside the key. */
  bool has_primary;        /* It has a primary key, ours or not. */

  /* Where rows wait. Stages have the columns that merge.h names, and then,
   * like the load table, KEY_REST and DELETED_AT if the table does. */
  char load_name[40], stage_name[32];
  tr_table_t load; /* Its schema is NULL while there is none. */
  tr_table_t temporary, durable;
  bool has_temporary, has_durable;
  struct {
    int64_t rows;
    int64_t writes; /* Those that are not deletes. */
    int64_t updates;
  } added;                 /* To the temporary stage, in this transaction. */
  int64_t temporary_bytes; /* Written since it was last truncated. */
  /* Hashes of the columns that the load table and the durable stage have, and
   * of their widths. */
  char layout[17], widths[17];
  bool is_outdated; /* They cannot take the stream's rows. */
  bool is_narrow;   /* They can, once they are widened. */
  copy_t loaded, changed;
};

typedef struct {
  tr_merge_t merge;
  const options_t* options;
  tr_format_t format; /* The text that stored values have. */

  PGconn* connection;
  bool has_connected;
  pthread_mutex_t lock; /* Guards the next two against interrupt. */
  int socket;           /* A duplicate of the connection's, or -1. */
  bool interrupted;

  /* The statements that are queued. */
  tr_buffer_t sql;
  tr_buffer_t steps;
  size_t buffered;       /* Bytes of rows that wait for those. */
  copy_t* open_copy;     /* The COPY in progress, or NULL. */
  table_t* open_table;   /* Its table. */
  char sqlstate[6];      /* Of the last error. */
  table_t* failed_table; /* The one that it was about, or NULL. */

  json_t* catalog; /* catalog.c describes these two. */
  json_t* details;
  tr_buffer_t references; /* Of tr_merge_reference_t. */

  int64_t generation;   /* Of the pipeline's row, as last seen. */
  char* stored_entries; /* As last written there, or NULL. */
  bool repairing;       /* Keys come from read_back, without their rest. */
  tr_buffer_t scratch;
} postgres_t;

static inline table_t* table_at(const postgres_t* pg, size_t index) {
  return (table_t*)pg->merge.tables[index];
}

static inline bool is_key(const table_t* table, size_t field) {
  return table->fields[field].from->key_ordinal && !table->stream->append_only;
}

/* Whether the row goes to the stage. */
static inline bool is_change(const table_t* table, tr_operation_t operation) {
  return !table->stream->append_only &&
         !(operation == TR_LOAD && table->load.schema);
}

static inline bool is_set(const json_t* object, const char* key) {
  return json_is_true(json_object_get(object, key));
}

static inline bool failed_with(const postgres_t* pg, const char* sqlstate) {
  return strcmp(pg->sqlstate, sqlstate) == 0;
}

/* Functions that take `self` are members of tr_merge_dialect_t. */

/* connection.c */
int connection_open(postgres_t* pg, tr_error_t* error);
void connection_close(postgres_t* pg);
void connection_interrupt(void* self);
/* Sets the error from a failed result, or from the connection if that is NULL.
 * Returns -1. */
int connection_error(postgres_t* pg, const PGresult* result, tr_error_t* error);

/* script.c: statements are queued, and go out together in one round trip, and
 * one more for each COPY. */

/* Appends to `out`. The compiler cannot check these verbs.
 *   %s  const char*        trusted SQL      %d  int      %z  size_t
 *   %I  const char*        an identifier    %D  int64_t
 *   %L  const char*        a literal
 *   %T  const tr_table_t*  "schema"."name"  %O  the same, as a literal */
void sql_append(tr_buffer_t* out, const char* format, ...);

/* Gives the error for a statement that should have returned no row. */
typedef int (*refusal_cb)(const tr_merge_table_t* table, tr_error_t* error);

/* Each ends the statement in pg->sql with this text. An error in it stops the
 * stream of `table`, which may be NULL. */
void script_add(postgres_t* pg, table_t* table, const char* format, ...);
void script_add_check(postgres_t* pg, table_t* table, refusal_cb refuse,
                      const char* format, ...);
/* Ends a statement that has got as far as COPY and its table. */
void script_add_copy(postgres_t* pg, table_t* table, copy_t* copy);
/* Call it after adding `size` bytes to the copy's rows. */
int script_send_rows(postgres_t* pg, copy_t* copy, size_t size,
                     tr_error_t* error);
int script_run(postgres_t* pg, tr_error_t* error);
/* Also gives the last statement's result, for the caller to clear; or NULL. */
PGresult* script_query(postgres_t* pg, tr_error_t* error);
void script_discard(postgres_t* pg);

/* catalog.c */
int catalog_read(postgres_t* pg, tr_error_t* error);
/* Sets table->details. */
int catalog_describe(postgres_t* pg, table_t* table, tr_error_t* error);
int64_t catalog_find(void* self, tr_table_t* name);
bool catalog_has_schema(const postgres_t* pg, const char* schema);
/* Whether the login may create a table there, and the schema if it must. */
bool catalog_may_create(const postgres_t* pg, const char* schema);
int catalog_has_rows(void* self, const tr_table_t* name, const char* database,
                     tr_error_t* error);
int catalog_references(void* self, tr_merge_reference_t** list,
                       tr_error_t* error);
/* Queues a check that the table still matches table->details or, if those are
 * NULL, is still missing. */
void catalog_check_unchanged(postgres_t* pg, table_t* table);

/* state_table.c */
int state_lock(postgres_t* pg, tr_error_t* error);
int state_read(postgres_t* pg, tr_error_t* error);
void state_create(postgres_t* pg);
/* Fails if another pipeline writes to the table. */
int state_check_unclaimed(postgres_t* pg, const table_t* table,
                          tr_error_t* error);
int state_commit(void* self, const char* state, const char* entries,
                 tr_error_t* error);

/* names.c */
void hash_text(const char* text, size_t size, char out[17]);
int name_table(postgres_t* pg, table_t* table, tr_error_t* error);
void name_column(const table_t* table, const char* name, char out[NAME_SIZE]);

/* columns.c */
int fields_make(const postgres_t* pg, table_t* table, tr_error_t* error);
void fields_free(table_t* table);
void field_set_text(field_t* field);
typedef enum { FITS, WIDENS, DIFFERS } fit_t;
/* Compares the field with a column from a table's details. For WIDENS, `wider`
 * gets the type that the column needs. */
fit_t field_fit(const field_t* field, const json_t* column, char wider[32]);

/* tables.c */
int table_identify(void* self, void* table, tr_error_t* error);
int table_examine(void* self, void* table, tr_error_t* error);
int tables_prepare(void* self, tr_error_t* error);
json_t* table_describe(const void* table);
void table_release(void* table);

/* ddl.c */
/* Sets table->alterations, and what follows them, from table->details. */
int table_plan(postgres_t* pg, table_t* table, tr_error_t* error);
/* Appends the key's columns, with commas between. */
void append_key(tr_buffer_t* sql, const table_t* table);
/* Queues the statement that makes it, with no key, under `name`. */
void table_create(postgres_t* pg, table_t* table, const tr_table_t* name);
int table_alter(postgres_t* pg, table_t* table, tr_error_t* error);
/* Queues the removal of all its rows or, if it is shared, of this database's.
 */
void table_empty(postgres_t* pg, table_t* table);
/* Sets withdrawn columns to NULL where no load has overwritten them. */
void table_clear_withdrawn(postgres_t* pg, table_t* table);
/* After tables were made or altered for the stream: reads the catalog again. */
int table_refresh(postgres_t* pg, table_t* table, tr_error_t* error);

/* views.c */
/* Queues the DROP of each view that depends on table->retyped. Returns what
 * views_create needs, for the caller to clear; or NULL. */
PGresult* views_drop(postgres_t* pg, table_t* table, tr_error_t* error);
int views_create(postgres_t* pg, table_t* table, const PGresult* statements,
                 tr_error_t* error);

/* encode.c: appends a row for the load table or a history's table, or else for
 * the stage. */
int encode_row(postgres_t* pg, table_t* table, const tr_batch_t* batch,
               size_t index, tr_buffer_t* out, tr_error_t* error);

/* stage.c */
/* Finds what an earlier run left waiting. */
int stage_recover(postgres_t* pg, table_t* table, tr_error_t* error);
int stage_begin_load(void* self, void* table, tr_error_t* error);
int stage_write(void* self, void* table, const tr_batch_t* batch,
                tr_error_t* error);
/* Moves this transaction's changes to the durable stage. */
void stage_persist(postgres_t* pg, table_t* table);
/* Before an apply: brings all changes into one stage, and notes their kinds. */
int stage_gather(postgres_t* pg, table_t* table, tr_error_t* error);
/* After it: empties the stage. */
void stage_clear(postgres_t* pg, table_t* table);

/* apply.c */
int apply_staged(void* self, tr_merge_table_t* const* tables, size_t count,
                 tr_error_t* error);

/* read_back.c */
int read_back(void* self, void* table, const tr_format_t** format,
              tr_stored_row_cb take, void* data, tr_error_t* error);

#endif
