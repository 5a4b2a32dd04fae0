/* Scalars from the records of a TensorBoard event file. scan_python.py is its twin, and documents `scan`. */

#define Py_LIMITED_API 0x030A0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Only little-endian machines are supported; others use the Python twin."
#endif

#ifdef __GNUC__
#define INLINE_ALL __attribute__((flatten))
#else
#define INLINE_ALL
#endif

typedef struct { const uint8_t *at, *end; } Span;

static inline size_t length(Span span) { return (size_t)(span.end - span.at); }

#define LOADER(name, type) \
    static inline type name(const void *at) { type value; memcpy(&value, at, sizeof value); return value; }
LOADER(load32, uint32_t)
LOADER(load64, uint64_t)
LOADER(load_float, float)
LOADER(load_double, double)

/* ---- CRC-32C ---- */

static uint32_t crc_table[256];

static uint32_t crc_by_table(const uint8_t *at, size_t size) {
    uint32_t crc = ~0u;
    while (size--) crc = crc_table[(crc ^ *at++) & 0xff] ^ (crc >> 8);
    return ~crc;
}

#if !defined(PORTABLE_CRC) && defined(__GNUC__) && defined(__x86_64__)
#define HARDWARE_CRC
__attribute__((target("sse4.2"))) static uint32_t crc_by_instruction(const uint8_t *at, size_t size) {
    uint32_t crc = ~0u;
    for (; size >= 8; at += 8, size -= 8) crc = (uint32_t)__builtin_ia32_crc32di(crc, load64(at));
    if (size >= 4) crc = __builtin_ia32_crc32si(crc, load32(at)), at += 4, size -= 4;
    while (size--) crc = __builtin_ia32_crc32qi(crc, *at++);
    return ~crc;
}
#endif

static uint32_t (*crc32c)(const uint8_t *, size_t) = crc_by_table;

/* Whether the four bytes after `size` bytes are their masked checksum. */
static inline bool is_intact(const uint8_t *at, size_t size) {
    uint32_t crc = crc32c(at, size);
    return ((crc >> 15 | crc << 17) + 0xa282ead8u) == load32(at + size);
}

/* ---- Protocol buffers ---- */

enum { VARINT = 0, FIXED64 = 1, BYTES = 2, FIXED32 = 5 };
#define KEY(number, wire_type) ((number) << 3 | (wire_type))

typedef struct { uint64_t key, integer; Span bytes; } Field;

static inline bool next_varint(Span *rest, uint64_t *value) {
    if (rest->at < rest->end && *rest->at < 0x80) return *value = *rest->at++, true;
    *value = 0;
    for (int shift = 0; shift < 70 && rest->at < rest->end; shift += 7) {
        *value |= (uint64_t)(*rest->at & 0x7f) << shift;
        if (*rest->at++ < 0x80) return true;
    }
    return false;
}

/* False at the end of the message, and at a field that does not fit in it. */
static inline bool next_field(Span *rest, Field *field) {
    uint64_t size;
    if (rest->at == rest->end || !next_varint(rest, &field->key)) return false;
    switch (field->key & 7) {
        case VARINT: return next_varint(rest, &field->integer);
        case FIXED64: size = 8; break;
        case FIXED32: size = 4; break;
        case BYTES: if (!next_varint(rest, &size)) return false; break;
        default: return false;
    }
    if (size > length(*rest)) return false;
    field->bytes = (Span){rest->at, rest->at + size};
    rest->at += size;
    return true;
}

/* The last field with this key, or an empty span. */
static Span member(Span message, uint64_t key) {
    Span found = {message.end, message.end};
    for (Field field = {0}; next_field(&message, &field);)
        if (field.key == key) found = field.bytes;
    return found;
}

/* ---- Points by tag: an open-addressed table ---- */

typedef struct { int64_t step; double value, wall_time; } Point;
typedef struct { Span tag; Point *points; size_t count, capacity; } Series;
typedef struct { Series *series; uint32_t *slots; size_t count, capacity, next; } Table; /* 2 * capacity slots */

static inline bool same(Span a, Span b) { return length(a) == length(b) && !memcmp(a.at, b.at, length(a)); }

static inline uint32_t *find_slot(const Table *table, Span tag) {
    size_t mask = 2 * table->capacity - 1, index = crc32c(tag.at, length(tag)) & mask;
    while (table->slots[index] && !same(table->series[table->slots[index] - 1].tag, tag)) index = (index + 1) & mask;
    return &table->slots[index];
}

static bool grow_table(Table *table) {
    size_t capacity = table->capacity ? 2 * table->capacity : 128;
    Series *series = realloc(table->series, capacity * sizeof *series);
    if (!series) return false;
    table->series = series;
    free(table->slots);
    if (!(table->slots = calloc(2 * capacity, sizeof *table->slots))) return false;
    table->capacity = capacity;
    for (size_t index = 0; index < table->count; index++) *find_slot(table, series[index].tag) = (uint32_t)index + 1;
    return true;
}

/* This and its callers return false only when memory runs out. */
static inline bool add_point(Table *table, Span tag, Point point) {
    /* A learner logs its tags in the same order every iteration, which mostly spares the hash. */
    if (table->next == table->count || !same(table->series[table->next].tag, tag)) {
        if (table->count == table->capacity && !grow_table(table)) return false;
        uint32_t *slot = find_slot(table, tag);
        if (!*slot) {
            table->series[table->count++] = (Series){.tag = tag};
            *slot = (uint32_t)table->count;
        }
        table->next = *slot - 1;
    }
    Series *series = &table->series[table->next++];
    if (series->count == series->capacity) {
        size_t capacity = series->capacity ? 4 * series->capacity : 16;
        Point *points = realloc(series->points, capacity * sizeof *points);
        if (!points) return false;
        series->points = points;
        series->capacity = capacity;
    }
    series->points[series->count++] = point;
    return true;
}

/* ---- Event, Summary and TensorProto ---- */

enum { DT_FLOAT = 1, DT_DOUBLE = 2, DT_INT32 = 3, DT_INT64 = 9 };

static bool holds_one_element(Span shape) {
    for (Field dim = {0}; next_field(&shape, &dim);)
        if (dim.key == KEY(2, BYTES) && !(length(dim.bytes) >= 2 && !memcmp(dim.bytes.at, "\x08\x01", 2))) return false;
    return true;
}

static bool tensor_scalar(Span tensor, double *value) {
    uint64_t dtype = 0, integer;
    Span raw = {tensor.end, tensor.end}, packed = raw;
    if (!holds_one_element(member(tensor, KEY(2, BYTES)))) return false;
    for (Field field = {0}; next_field(&tensor, &field);) switch (field.key) {
        case KEY(1, VARINT): dtype = field.integer; break;
        case KEY(4, BYTES): case KEY(5, BYTES): case KEY(6, BYTES):
        case KEY(5, FIXED32): case KEY(6, FIXED64): raw = field.bytes; break;
        case KEY(7, BYTES): case KEY(10, BYTES): packed = field.bytes; break;
    }
    if (dtype == DT_FLOAT && length(raw) == 4) *value = load_float(raw.at);
    else if (dtype == DT_DOUBLE && length(raw) == 8) *value = load_double(raw.at);
    else if (dtype == DT_INT32 && length(raw) == 4) *value = (int32_t)load32(raw.at);
    else if (dtype == DT_INT64 && length(raw) == 8) *value = (double)(int64_t)load64(raw.at);
    else if ((dtype == DT_INT32 || dtype == DT_INT64) && next_varint(&packed, &integer)) *value = (double)(int64_t)integer;
    else return false;
    return true;
}

static bool is_for_scalars(Span metadata) {
    Span plugin = member(member(metadata, KEY(1, BYTES)), KEY(1, BYTES));
    return length(plugin) == 0 || (length(plugin) == 7 && !memcmp(plugin.at, "scalars", 7));
}

static inline bool read_value(Table *table, Span message, Point point) {
    Span tag = {message.end, message.end}, tensor = tag, metadata = tag;
    bool plain = false;
    for (Field field = {0}; next_field(&message, &field);) switch (field.key) {
        case KEY(1, BYTES): tag = field.bytes; break;
        case KEY(2, FIXED32): point.value = load_float(field.bytes.at), plain = true; break;
        case KEY(8, BYTES): tensor = field.bytes; break;
        case KEY(9, BYTES): metadata = field.bytes; break;
    }
    bool scalar = plain || (is_for_scalars(metadata) && tensor_scalar(tensor, &point.value));
    return !scalar || add_point(table, tag, point);
}

static inline bool read_event(Table *table, Span message) {
    Point point = {0};
    Span summary = {message.end, message.end};
    for (Field field = {0}; next_field(&message, &field);) switch (field.key) {
        case KEY(1, FIXED64): point.wall_time = load_double(field.bytes.at); break;
        case KEY(2, VARINT): point.step = (int64_t)field.integer; break;
        case KEY(5, BYTES): summary = field.bytes; break;
    }
    for (Field field = {0}; next_field(&summary, &field);)
        if (field.key == KEY(1, BYTES) && !read_value(table, field.bytes, point)) return false;
    return true;
}

/* A record is its length (8 bytes), that length's checksum (4), an event, and the event's checksum (4). */
INLINE_ALL static bool read_records(Table *table, Span *rest) {
    while (length(*rest) >= 16) {
        uint64_t size = load64(rest->at);
        const uint8_t *event = rest->at + 12;
        if (size > length(*rest) - 16 || !is_intact(rest->at, 8) || !is_intact(event, (size_t)size)) break;
        if (!read_event(table, (Span){event, event + size})) return false;
        rest->at = event + size + 4;
    }
    return true;
}

/* ---- Python ---- */

static PyObject *as_dict(const Table *table) {
    PyObject *dict = PyDict_New();
    for (size_t index = 0; dict && index < table->count; index++) {
        const Series *series = &table->series[index];
        PyObject *tag = PyBytes_FromStringAndSize((const char *)series->tag.at, (Py_ssize_t)length(series->tag));
        Py_ssize_t size = (Py_ssize_t)(series->count * sizeof(Point));
        PyObject *points = tag ? PyBytes_FromStringAndSize((const char *)series->points, size) : NULL;
        if (!points || PyDict_SetItem(dict, tag, points) < 0) Py_CLEAR(dict);
        Py_XDECREF(tag);
        Py_XDECREF(points);
    }
    return dict;
}

static PyObject *scan(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *data;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "y#", &data, &size)) return NULL;
    Span rest = {(const uint8_t *)data, (const uint8_t *)data + size};
    Table table = {0};
    PyObject *points = read_records(&table, &rest) ? as_dict(&table) : PyErr_NoMemory();
    for (size_t index = 0; index < table.count; index++) free(table.series[index].points);
    free(table.series);
    free(table.slots);
    return points ? Py_BuildValue("nN", (Py_ssize_t)(rest.at - (const uint8_t *)data), points) : NULL;
}

static PyMethodDef methods[] = {{"scan", scan, METH_VARARGS, "See scan_python.scan."}, {NULL, NULL, 0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_scan", .m_size = -1, .m_methods = methods};

PyMODINIT_FUNC PyInit__scan(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78u : 0);
        crc_table[byte] = crc;
    }
#ifdef HARDWARE_CRC
    if (__builtin_cpu_supports("sse4.2")) crc32c = crc_by_instruction;
#endif
    return PyModule_Create(&definition);
}
