/* Finds and checks each stream's table, and prepares the database for a run. */
#include "postgres.h"

/* The advisory lock under which pipelines create what they may share. */
#define CREATION_LOCK "x'7461696c72616365'::bigint"

/* For a table that the user has made, whose design is not ours to undo. */
static int check_foreign_table(postgres_t* pg, const table_t* table,
                               tr_error_t* error) {
  const field_t* misfit = table->misfit;
  const char* culprit = misfit ? misfit->name : NULL;
  const char* name;
  json_t* column;

  json_object_foreach(json_object_get(table->details, "columns"), name,
                      column) {
    bool unfilled =
        is_set(column, "not_null") && !is_set(column, "has_default");

    for (size_t i = 0; unfilled && i < table->field_count; i++) {
      unfilled = strcmp(table->fields[i].name, name) != 0;
    }
    culprit = unfilled && !culprit ? name : culprit;
  }
  if (!culprit) {
    return 0;
  }

  tr_buffer_t* remedy = &pg->scratch;
  remedy->size = 0;
  sql_append(remedy, "ALTER TABLE %T ALTER %I ", &table->base.name, culprit);
  sql_append(remedy, misfit ? "TYPE %s USING NULL;" : "DROP NOT NULL;",
             misfit ? misfit->declaration : NULL);
  if (!tr_buffer_text(remedy)) {
    return tr_out_of_memory(error);
  }
  return tr_fail(
      error, TR_FAILED,
      "Column \"%s\" %s. Nothing was changed. Drop the table, or run "
      "this: %s",
      culprit,
      misfit ? "does not hold the source's values exactly"
             : "needs a value, and the stream has none",
      remedy->data);
}

/* Other databases' rows would not survive a new key or an emptied column. */
static int check_shared_table(const table_t* table, tr_error_t* error) {
  static const char remedy[] =
      "Once all the databases are alike, drop the table, and each is loaded "
      "again. Or give the stream an alias with {database}.";
  bool is_keyless = table->stream->key_count == 0 || table->stream->append_only;

  if (table->misfit) {
    return tr_fail(error, TR_FAILED,
                   "Other databases share it, and it has no column \"%s\" that "
                   "holds this one's values as %s. %s",
                   table->misfit->name, table->misfit->declaration, remedy);
  }
  if (table->rekeys || table->lacks_key || (is_keyless && table->has_primary)) {
    return tr_fail(error, TR_FAILED,
                   "Other databases share it, and its key is not that of this "
                   "one with " TR_DATABASE_COLUMN ". %s",
                   remedy);
  }
  return 0;
}

int table_identify(void* self, void* merge_table, tr_error_t* error) {
  table_t* table = merge_table;

  table->stream = table->base.stream;
  sql_append(&table->scope,
             table->stream->shared ? " AND " TR_DATABASE_COLUMN " = %L" : "",
             table->stream->database);
  if (!tr_buffer_text(&table->scope)) {
    return tr_out_of_memory(error);
  }
  if (name_table(self, table, error)) {
    return -1;
  }
  table->base.object_id = catalog_find(self, &table->base.name);
  if (catalog_describe(self, table, error)) {
    return -1;
  }
  if (table->details && !is_set(table->details, "is_table")) {
    return tr_fail(error, TR_FAILED,
                   "That is the name of a view or another object. Drop it, or "
                   "give the stream an alias.");
  }
  return 0;
}

int table_examine(void* self, void* merge_table, tr_error_t* error) {
  postgres_t* pg = self;
  table_t* table = merge_table;
  const tr_stream_t* stream = table->stream;
  const json_t* entry = table->base.entry;
  bool is_ours = table->base.stored_id != 0;
  bool is_foreign = table->details && !is_ours;

  if (stream->append_only && stream->partial_updates) {
    return tr_fail(error, TR_FAILED,
                   "A history cannot tell an unchanged column from NULL. Turn "
                   "off changed-columns-only.");
  }
  if (is_ours && is_set(entry, "history") != stream->append_only) {
    return tr_fail(error, TR_FAILED,
                   "It holds %s. Restore the stream's append-only setting, or "
                   "rename or drop the table.",
                   stream->append_only ? "current rows, not a history"
                                       : "a history, not current rows");
  }
  if (!table->base.object_id && !catalog_may_create(pg, table->schema)) {
    return tr_fail(
        error, TR_FAILED,
        "The user may not create it. Grant it CREATE on the %s.",
        catalog_has_schema(pg, table->schema) ? "schema" : "database");
  }
  table->stored_key = json_incref(json_object_get(entry, "key"));
  table->stored_marks = is_set(entry, "marks");
  table->stored_key_rest = is_set(entry, "key_rest");
  if (fields_make(pg, table, error) || table_plan(pg, table, error)) {
    return -1;
  }
  if ((tr_merge_is_remade(&table->base) ||
       (is_foreign &&
        (stream->database || !pg->options->merge.replace_rows))) &&
      state_check_unclaimed(pg, table, error)) {
    return -1;
  }
  if (stream->shared && table->details && check_shared_table(table, error)) {
    return -1;
  }
  if (is_foreign && check_foreign_table(pg, table, error)) {
    return -1;
  }
  return stage_recover(pg, table, error);
}

static void index_shared_table(postgres_t* pg, table_t* table) {
  if (table->stream->key_count == 0 || table->stream->append_only) {
    script_add(pg, table, "CREATE INDEX ON %T (" TR_DATABASE_COLUMN ")",
               &table->base.name);
    return;
  }
  sql_append(&pg->sql, "ALTER TABLE %T ADD PRIMARY KEY (", &table->base.name);
  append_key(&pg->sql, table);
  script_add(pg, table, ")");
}

static int prepare_now(postgres_t* pg, table_t* table, tr_error_t* error) {
  if (table->stream->shared) {
    catalog_check_unchanged(pg, table);
  }
  if (!table->details) {
    table_create(pg, table, &table->base.name);
    if (table->stream->shared) {
      index_shared_table(pg, table);
    }
    return 0;
  }
  /* Under replace_rows, or else it is empty. */
  if (table->stream->append_only && !table->stored_key) {
    table_empty(pg, table);
  }
  return table_alter(pg, table, error);
}

/* Most tables change with the commit that applies their rows. But a history's
 * rows go straight to its table, and a shared one changes under the lock. */
static bool must_prepare_now(const table_t* table) {
  return (table->stream->append_only || table->stream->shared) &&
         (!table->stored_key || table->alterations.size > 0 ||
          table->stored_marks != table->marks_deletes);
}

int tables_prepare(void* self, tr_error_t* error) {
  postgres_t* pg = self;
  bool any_prepared = false;

  script_add(pg, NULL, "BEGIN");
  script_add(pg, NULL, "SELECT pg_advisory_xact_lock(" CREATION_LOCK ")");
  state_create(pg);
  for (size_t i = 0; i < pg->merge.table_count; i++) {
    table_t* table = table_at(pg, i);

    if (!catalog_has_schema(pg, table->schema)) {
      script_add(pg, table, "CREATE SCHEMA IF NOT EXISTS %I", table->schema);
    }
    if (must_prepare_now(table)) {
      if (prepare_now(pg, table, error)) {
        return -1;
      }
      any_prepared = true;
    }
  }
  if (any_prepared && catalog_read(pg, error)) {
    return -1;
  }
  for (size_t i = 0; any_prepared && i < pg->merge.table_count; i++) {
    table_t* table = table_at(pg, i);

    if (must_prepare_now(table) && table_refresh(pg, table, error)) {
      return -1;
    }
  }
  return tr_merge_save(&pg->merge, pg->merge.state, error);
}

json_t* table_describe(const void* merge_table) {
  const table_t* table = merge_table;

  return json_pack(
      "{s:O*, s:b, s:b, s:b, s:s*, s:s, s:s}", "key", table->stored_key,
      "marks", table->stored_marks, "key_rest", table->stored_key_rest,
      "history", table->stream->append_only, "load_schema", table->load.schema,
      "layout", table->layout, "widths", table->widths);
}

void table_release(void* merge_table) {
  table_t* table = merge_table;

  fields_free(table);
  json_decref(table->details);
  json_decref(table->stored_key);
  tr_buffer_free(&table->scope);
  tr_buffer_free(&table->alterations);
  tr_buffer_free(&table->retyped);
  tr_buffer_free(&table->loaded.rows);
  tr_buffer_free(&table->changed.rows);
}
