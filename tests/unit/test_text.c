#include <iconv.h>
#include <jansson.h>

#include "../../sdk/values/charset.h"
#include "../../sdk/values/converter.h"
#include "random.h"
#include "unit.h"

#define BYTES(literal) (const uint8_t*)(literal), sizeof(literal) - 1

static bool gives(const char* encoding, const uint8_t* bytes, size_t size,
                  unsigned flags, const char* expected, bool valid) {
  tr_buffer_t out = {0};
  bool same = tr_text_append(tr_charset_find(encoding), bytes, size, flags,
                             &out) == valid &&
              strcmp(tr_buffer_text(&out), expected) == 0;

  tr_buffer_free(&out);
  return same;
}

static void what_is_no_character_becomes_the_replacement(void) {
  CU_ASSERT(gives("UTF-16LE", BYTES("A\0\x3D\xD8"), 0, "A\uFFFD", false));
  CU_ASSERT(gives("UTF-16LE", BYTES("\0\xDEZ\0"), 0, "\uFFFDZ", false));
  CU_ASSERT(gives("UTF-16LE", BYTES("A\0Z"), 0, "A\uFFFD", false));
  CU_ASSERT(gives("UTF-8", BYTES("\xED\xA0\x80|\xE2\x82"), 0, "\uFFFD|\uFFFD",
                  false));
  CU_ASSERT(gives("CP932", BYTES("\x82\xA0\x82\""), 0, "あ\uFFFD\"", false));
}

static void code_pages_are_read_as_windows_reads_them(void) {
  CU_ASSERT(gives("CP1252", BYTES("\x80\x81\xE9"), 0, "€\xC2\x81é", true));
  CU_ASSERT(gives("CP932", BYTES("\x95\x5C\\"), TR_TEXT_JSON, "表\\\\", true));
  CU_ASSERT(gives("CP1258", BYTES("\xE2\xEC"), 0, "\u00E2\u0301", true));
  CU_ASSERT_PTR_NULL(tr_charset_find("no such encoding"));
}

static void user_defined_characters_become_private_use(void) {
  CU_ASSERT(gives("CP936", BYTES("\xAA\xF7\xAA\xF8"), 0, "\uE056\uE057", true));
  CU_ASSERT(gives("CP936", BYTES("\xFE\xFE\xA7\xA0\xA2\xAB\xFE\xA0"), 0,
                  "\uE4C5\uE765\uE766\uE864", true));
  CU_ASSERT(
      gives("CP950", BYTES("\xFA\xA4\xA4\xA4\xA4\xE5"), 0, "\uE042中文", true));
  CU_ASSERT(gives("CP950", BYTES("\x81\x40\xA0\xFE"), 0, "\uEEB8\uEEB7", true));
  CU_ASSERT(gives("CP949", BYTES("\xC9\xA1\xFE\xFE"), 0, "\uE000\uE0BB", true));
  CU_ASSERT(
      gives("CP932", BYTES("\xF0\x40\xA0\xFF"), 0, "\uE000\uF8F0\uF8F3", true));
  CU_ASSERT(
      gives("CP1253", BYTES("\xAA\xD2\xFF"), 0, "\uF8F9\uF8FA\uF8FB", true));
}

/* So no two keys can give one text. */
static void every_code_that_a_key_may_hold_is_encoded_back(void) {
  static const int code_pages[] = {437,  850,  874,  932,  936,  949,
                                   950,  1250, 1251, 1252, 1253, 1254,
                                   1255, 1256, 1257, 1258};
  tr_buffer_t text = {0};
  tr_buffer_t back = {0};
  char name[8];

  for (size_t i = 0; i < sizeof(code_pages) / sizeof(*code_pages); i++) {
    bool has_pairs = code_pages[i] / 100 == 9;
    int wrong = 0;

    snprintf(name, sizeof(name), "CP%d", code_pages[i]);

    const tr_charset_t* charset = tr_charset_find(name);
    for (unsigned code = 0; code <= (has_pairs ? 0xFFFFU : 0xFFU); code++) {
      uint8_t bytes[] = {code & 0xFF, code >> 8};
      size_t size = 1 + (code > 0xFF);

      text.size = back.size = 0;
      if (tr_text_append(charset, bytes, size, TR_TEXT_KEY, &text)) {
        wrong += !tr_text_encode(charset, text.data, text.size, &back) ||
                 back.size != size || memcmp(back.data, bytes, size) != 0;
      } else {
        wrong += !has_pairs;
      }
    }
    CU_ASSERT_EQUAL(wrong, 0);
  }
  CU_ASSERT(gives("CP932", BYTES("\xFB\xFC"), TR_TEXT_KEY, "髙", true));
  CU_ASSERT(gives("CP932", BYTES("\xEE\xE0"), 0, "髙", true));
  CU_ASSERT_FALSE(tr_text_encode(tr_charset_find("CP1252"), "日", 3, &back));
  tr_buffer_free(&text);
  tr_buffer_free(&back);
}

static void a_code_page_need_not_extend_ascii(void) {
  CU_ASSERT(gives("SHIFT_JIS", BYTES("a\\~\""), TR_TEXT_JSON, "a¥‾\\\"", true));
  CU_ASSERT(gives("IBM037", BYTES("\xC1\x40\x7F\x4B"), TR_TEXT_JSON, "A \\\".",
                  true));
}

static void nul_is_escaped_or_dropped(void) {
  CU_ASSERT(gives(NULL, BYTES("a\0z"), TR_TEXT_JSON, "a\\u0000z", true));
  CU_ASSERT(
      gives(NULL, BYTES("a\0z"), TR_TEXT_JSON | TR_TEXT_DROP_NUL, "az", true));
}

static void a_line_has_no_controls(void) {
  tr_buffer_t out = {0};

  tr_text_append_line("a\n\x1B[1m\x7F\xC2\x9B£\xC2", &out);
  CU_ASSERT_STRING_EQUAL(tr_buffer_text(&out), "a  [1m \u00A0£\uFFFD");
  tr_buffer_free(&out);
}

/* Returns the size of the result. */
static size_t encode(const char* encoding, uint32_t* points, size_t count,
                     char* out) {
  iconv_t converter = iconv_open(encoding, "WCHAR_T");
  char* in = (char*)points;
  char* end = out;
  size_t left = 4 * count;
  size_t room = left;

  CU_ASSERT_EQUAL(iconv(converter, &in, &left, &end, &room), 0);
  iconv_close(converter);
  return end - out;
}

static void json_reads_back_as_the_text_that_iconv_gives(void) {
  static const uint32_t rare[] = {0,      1,      '\n',    '"',     '\\',
                                  0x7F,   0x80,   0xE9,    0x0141,  0x2022,
                                  0x8041, 0xFFFF, 0x1F600, 0x10FFFF};
  enum { MOST = 10000 };
  static uint32_t points[MOST];
  static char utf8[4 * MOST];
  static char utf16[4 * MOST];
  uint64_t seed = 4;

  for (int round = 0; round < 1500; round++) {
    size_t count = random_next(&seed) % (round % 50 ? 80 : MOST);
    tr_buffer_t json = {0};

    for (size_t i = 0; i < count; i++) {
      uint64_t pick = random_next(&seed);
      points[i] = pick % (1 + round % 40) ? 'a' + (pick >> 8) % 26
                                          : rare[(pick >> 8) % 14];
    }

    size_t utf8_size = encode("UTF-8", points, count, utf8);
    size_t utf16_size = encode("UTF-16LE", points, count, utf16);
    tr_buffer_puts(&json, "\"");
    CU_ASSERT(round % 3
                  ? tr_text_append(tr_charset_find("UTF-16LE"), (uint8_t*)utf16,
                                   utf16_size, TR_TEXT_JSON, &json)
                  : tr_text_append(tr_charset_find(NULL), (uint8_t*)utf8,
                                   utf8_size, TR_TEXT_JSON, &json));
    tr_buffer_puts(&json, "\"");

    json_t* read = json_loadb(json.data, json.size,
                              JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    json_t* expected = json_stringn(utf8, utf8_size);
    CU_ASSERT(json_equal(read, expected));
    json_decref(read);
    json_decref(expected);
    tr_buffer_free(&json);
  }
}

static void check_paths_agree(const tr_charset_t* charset, const uint8_t* bytes,
                              size_t size, unsigned flags) {
  static const unsigned vector_paths[] = {0, TEXT_NO_AVX512};
  uint8_t* padded =
      memset(malloc(size + TR_TEXT_PADDING), 0xDC, size + TR_TEXT_PADDING);
  tr_buffer_t portable = {0};
  bool sound =
      tr_text_append(charset, bytes, size, flags | TEXT_PORTABLE, &portable);

  memcpy(padded, bytes, size);
  for (size_t i = 0; i < 4; i++) {
    converter_t converter = tr_converter(charset, flags | vector_paths[i / 2]);
    bool is_padded = i % 2;
    tr_buffer_t vector = {0};

    tr_converter_append(&converter, is_padded ? padded : bytes, size, is_padded,
                        &vector);
    CU_ASSERT_EQUAL(!converter.replaced, sound);
    CU_ASSERT(vector.size == portable.size &&
              memcmp(vector.data, portable.data, vector.size) == 0);
    tr_buffer_free(&vector);
  }
  tr_buffer_free(&portable);
  free(padded);
}

static void the_vector_and_portable_paths_give_the_same_bytes(void) {
  static const char* const encodings[] = {"UTF-8", "UTF-16LE", "CP1252",
                                          "CP932"};
  uint64_t seed = 5;

  for (int round = 0; round < 8000; round++) {
    const tr_charset_t* charset = tr_charset_find(encodings[round % 4]);
    size_t size = 1 + random_next(&seed) % (round % 101 ? 200 : 20000);
    uint8_t* bytes = malloc(size); /* Exact, so that ASan sees an over-read. */

    for (size_t i = 0; i < size; i++) {
      uint64_t pick = random_next(&seed);
      uint8_t plain = charset->kind == CHARSET_UTF16LE && i % 2 ? 0 : 'a';
      bytes[i] = pick % (1 + round % 61) ? plain : (uint8_t)(pick >> 32);
    }
    check_paths_agree(charset, bytes, size, round / 4 % 4);
    free(bytes);
  }
}

/* Each unit follows plain ones, so that a vector step meets it. */
static void the_paths_agree_on_every_unit(void) {
  static const char* const code_pages[] = {"UTF-8",  "CP437",  "CP874", "CP932",
                                           "CP1251", "CP1252", "CP1258"};
  enum { LENGTH = 40 };

  for (unsigned unit = 0; unit <= UINT16_MAX; unit++) {
    uint8_t wide[2 * LENGTH] = {0};
    uint8_t narrow[LENGTH];
    size_t place = unit % LENGTH;

    for (size_t i = 0; i < LENGTH; i++) {
      wide[2 * i] = narrow[i] = i == place ? (uint8_t)unit : 'a';
    }
    wide[2 * place + 1] = (uint8_t)(unit >> 8);
    for (size_t i = 0; i < 2; i++) {
      unsigned flags = i ? TR_TEXT_JSON : TR_TEXT_DROP_NUL;

      check_paths_agree(tr_charset_find("UTF-16LE"), wide, sizeof(wide), flags);
      check_paths_agree(tr_charset_find(code_pages[unit / 256 % 7]), narrow,
                        sizeof(narrow), flags);
    }
  }
}

CU_TestInfo tests[] = {TEST(what_is_no_character_becomes_the_replacement),
                       TEST(code_pages_are_read_as_windows_reads_them),
                       TEST(user_defined_characters_become_private_use),
                       TEST(every_code_that_a_key_may_hold_is_encoded_back),
                       TEST(a_code_page_need_not_extend_ascii),
                       TEST(nul_is_escaped_or_dropped),
                       TEST(a_line_has_no_controls),
                       TEST(json_reads_back_as_the_text_that_iconv_gives),
                       TEST(the_vector_and_portable_paths_give_the_same_bytes),
                       TEST(the_paths_agree_on_every_unit),
                       CU_TEST_INFO_NULL};
