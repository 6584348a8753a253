#include "folder.h"

#include <strings.h>

void tr_folder_clear(folder_t* folder) {
  json_decref(folder->guard_toggles);
  json_decref(folder->withdrawn);
  json_decref(folder->loaded_columns);
  *folder = (folder_t){folder->stream, folder->output, folder->writer};
}

/* The keys from utc_version on are optional. An entry without them is from a
 * release that wrote text, in UTC by default, and is taken to have had the
 * present format. */
static int parse_entry(folder_t* folder, json_t* entry, tr_error_t* error) {
  const output_t* output = folder->output;
  const char* name;
  json_t* toggles = NULL;
  json_t* withdrawn = NULL;

  folder->utc_version = folder->text_version =
      json_integer_value(json_object_get(entry, "version"));
  if (json_unpack(
          entry, "{s:s, s:I, s:I, s:I, s:I, s?I, s?o, s?o, s?I, s?I, s?I}",
          "folder", &name, "files", &folder->file_count, "rows",
          &folder->row_count, "version", &folder->version, "loaded_version",
          &folder->loaded_version, "utc_version", &folder->utc_version,
          "guard_toggles", &toggles, "withdrawn", &withdrawn, "withdrawn_until",
          &folder->withdrawn_until, "text_version", &folder->text_version,
          "columnar_version", &folder->columnar_version) ||
      (toggles && !json_is_array(toggles))) {
    return tr_store_damaged(&output->store, error);
  }
  snprintf(folder->name.text, sizeof(folder->name), "%s", name);
  folder->withdrawn = json_incref(withdrawn);
  folder->guard_toggles = toggles ? json_copy(toggles)
                          : output->options.formats[0]->guards_text
                              ? json_pack("[i]", 1)
                              : json_array();
  return folder->guard_toggles ? 0 : tr_out_of_memory(error);
}

int tr_folder_save(folder_t* folder, tr_error_t* error) {
  output_t* output = folder->output;

  if (!folder->changed && !folder->description_outdated) {
    return 0;
  }
  if (folder->description_outdated && tr_description_write(folder, error)) {
    return -1;
  }
  folder->changed = folder->description_outdated = false;

  json_t* entry = json_pack(
      "{s:s, s:I, s:I, s:I, s:I, s:I, s:o, s:O*, s:o*, s:I, s:I}", "folder",
      folder->name.text, "files", folder->file_count, "rows", folder->row_count,
      "version", folder->version, "loaded_version", folder->loaded_version,
      "utc_version", folder->utc_version, "guard_toggles",
      json_copy(folder->guard_toggles), "withdrawn", folder->withdrawn,
      "withdrawn_until",
      folder->withdrawn ? json_integer(folder->withdrawn_until) : NULL,
      "text_version", folder->text_version, "columnar_version",
      folder->columnar_version);
  return json_object_set_new(json_object_get(output->store.contents, "streams"),
                             folder->stream->name, entry) == 0
             ? 0
             : tr_out_of_memory(error);
}

/* A reload may take several runs, and may start over. While the same columns
 * are withdrawn, the files that it has written so far are clean. */
static int note_withdrawn(folder_t* folder, tr_error_t* error) {
  const tr_stream_t* stream = folder->stream;
  json_t* before = folder->withdrawn;
  int status = 0;

  folder->withdrawn = NULL;
  for (size_t i = 0; i < stream->column_count; i++) {
    if (stream->columns[i].flags & TR_COLUMN_WITHDRAWN) {
      folder->withdrawn = folder->withdrawn ? folder->withdrawn : json_array();
      status |= json_array_append_new(folder->withdrawn,
                                      json_string(stream->columns[i].name));
    }
  }
  if (folder->withdrawn != before && !json_equal(folder->withdrawn, before)) {
    folder->withdrawn_until = folder->file_count;
    folder->changed = true;
  }
  json_decref(before);
  return status == 0 ? 0 : tr_out_of_memory(error);
}

int tr_folders_restore(folder_t* folders, size_t count, output_t* output,
                       tr_error_t* error) {
  const store_t* store = &output->store;
  json_t* entries = json_object_get(store->contents, "streams");
  const char* stream;
  json_t* entry;
  int status = 0;

  if (!entries && json_object_set_new(store->contents, "streams",
                                      entries = json_object()) != 0) {
    return tr_out_of_memory(error);
  }
  if (!json_is_object(entries)) {
    return tr_store_damaged(store, error);
  }

  /* Streams that are no longer selected keep their folders too. */
  json_t* taken = json_object();
  json_object_foreach(entries, stream, entry) {
    const char* name = json_string_value(json_object_get(entry, "folder"));

    if (!name || !tr_store_is_name(name)) {
      status = tr_store_damaged(store, error);
    } else if (tr_folder_name_reserve(taken, name) != 0) {
      status = tr_out_of_memory(error);
    }
  }
  for (size_t i = 0; status == 0 && i < count; i++) {
    folder_t* folder = &folders[i];

    tr_folder_clear(folder);
    entry = json_object_get(entries, folder->stream->name);
    if (entry) {
      status = parse_entry(folder, entry, error);
    } else if (tr_folder_name_choose(taken, folder->stream->name,
                                     &folder->name) != 0 ||
               !(folder->guard_toggles = json_array())) {
      status = tr_out_of_memory(error);
    }
    if (status == 0 &&
        (note_withdrawn(folder, error) || tr_description_read(folder, error))) {
      status = -1;
    }
  }
  json_decref(taken);
  return status;
}

typedef struct {
  const tr_file_format_t* const* formats;
  tr_buffer_t* files;
} listing_t;

static void add_file(void* data, const char* name) {
  const listing_t* listing = data;
  file_name_t file;

  if (tr_file_name_parse(name, listing->formats, &file)) {
    tr_buffer_append(listing->files, &file, sizeof(file));
  }
}

static int by_number(const void* a, const void* b) {
  int64_t first = ((const file_name_t*)a)->number;
  int64_t second = ((const file_name_t*)b)->number;

  return (first > second) - (first < second);
}

int tr_folder_list(const output_t* output, const char* folder,
                   tr_buffer_t* files, tr_error_t* error) {
  listing_t listing = {output->options.formats, files};

  if (tr_store_list(&output->store, folder, add_file, &listing, error) != 0) {
    return -1;
  }
  if (!tr_buffer_text(files)) {
    return tr_out_of_memory(error);
  }
  qsort(files->data, files->size / sizeof(file_name_t), sizeof(file_name_t),
        by_number);
  return 0;
}

static int check_column_names(const tr_stream_t* stream, tr_error_t* error) {
  for (size_t i = 0; i < stream->column_count; i++) {
    const char* name = stream->columns[i].name;

    if (!strcasecmp(name, TR_SEQUENCE_COLUMN) ||
        !strcasecmp(name, TR_VERSION_COLUMN) ||
        !strcasecmp(name, TR_OPERATION_COLUMN) ||
        !strcasecmp(name, TR_KEY_REST_COLUMN)) {
      return tr_fail(error, TR_FAILED,
                     "It has a column \"%s\", and the file sink adds one of "
                     "that name. List it in exclude-columns.",
                     name);
    }
  }
  return 0;
}

/* The files are the user's history, so the user removes them. */
static int check_withdrawn(const folder_t* folder, tr_error_t* error) {
  tr_buffer_t list = {0};
  int status = tr_folder_list(folder->output, folder->name.text, &list, error);
  const file_name_t* oldest = (const file_name_t*)list.data;

  if (status == 0 && list.size > 0 &&
      oldest->number <= folder->withdrawn_until) {
    status = tr_fail(
        error, TR_FAILED,
        "Column \"%s\" is now masked or excluded, and the files in %s/%s still "
        "hold its values. Move or delete the files up to number %012lld and "
        "run "
        "again, which loads the stream anew. To keep them, set "
        "\"keep-copied-values\": true for this stream.",
        json_string_value(json_array_get(folder->withdrawn, 0)),
        folder->output->store.path, folder->name.text, folder->withdrawn_until);
  }
  tr_buffer_free(&list);
  return status;
}

int tr_folder_check(const folder_t* folder, tr_error_t* error) {
  if (check_column_names(folder->stream, error) ||
      tr_store_check_folder(&folder->output->store, folder->name.text, error) ||
      (folder->withdrawn && check_withdrawn(folder, error))) {
    error->stream = folder->stream->name;
    return -1;
  }
  return 0;
}

int tr_folder_check_files(const folder_t* folder, tr_error_t* error) {
  const store_t* store = &folder->output->store;
  tr_buffer_t list = {0};
  bool failed = tr_folder_list(folder->output, folder->name.text, &list, error);
  const file_name_t* files = (const file_name_t*)list.data;
  size_t count = list.size / sizeof(*files);

  if (failed) {
    error->stream = folder->stream->name;
  }
  /* This stops the whole run. If other streams went on, their commits would be
   * lost when the right state is restored. */
  if (count > 0 && files[count - 1].number > folder->file_count &&
      !tr_store_has_newer_commit(store)) {
    failed = tr_fail(
        error, TR_FAILED,
        "%s/%s holds %s, which is newer than the state in %s: going on would "
        "write rows twice. Restore _state.json as it was, or give the sink a "
        "new path to load everything again.",
        store->path, folder->name.text,
        tr_file_name_format(&files[count - 1]).text, store->path);
  }
  tr_buffer_free(&list);
  return failed ? -1 : 0;
}
