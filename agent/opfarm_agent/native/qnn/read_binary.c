/* Prints what QNN's System API says of a context binary: PROGRAM LIBRARY BINARY.
 *
 * runtimes/qnn/system_api.py is the same program for the host. The layouts follow the ctypes bindings that
 * Qualcomm publishes under BSD-3-Clause-Clear. Fields that opfarm does not read are named by their place.
 */
#include "../runner.h"

#include <dlfcn.h>
#include <stdio.h>

typedef struct {
    uint32_t version;
    struct {
        uint32_t _0;
        const char *name;
        uint32_t _1[2], type;
        struct {
            uint32_t _0, kind;
            float scale;
            int32_t offset;
            uint32_t _1;
            void *_2[2];
        } quantization;
        uint32_t rank, *shape, _2;
        void *_3[3];
        uint32_t _4[4];
    } body;
} qnn_tensor;

typedef struct {
    uint32_t count;
    const qnn_tensor *items;
} qnn_tensors;

typedef struct {
    uint32_t version;
    const char *name;
    qnn_tensors inputs, outputs, _0;
    uint32_t _1;
    void *_2;
    uint32_t _3[2];
} qnn_graph;

typedef struct {
    uint64_t size_bytes;
    qnn_tensors _0;
    uint32_t graph_count;
    const qnn_graph *graphs;
} qnn_content;

typedef struct {
    uint32_t backend_id;
    const char *build;
    uint32_t _0[6];
    const char *_1;
} qnn_origin;

typedef struct {
    uint32_t version;
    union {
        struct {
            qnn_origin origin;
            uint32_t _0[7];
            void *_1;
            qnn_content content;
        } older;
        struct {
            qnn_origin origin;
            uint32_t _0[3];
            qnn_content content;
            void *_1;
            uint32_t _2;
            void *_3;
            uint32_t soc_model;
        } third;
    };
} qnn_binary;

typedef struct {
    uint32_t _0;
    const char *_1;
    uint32_t _2[3];
    int (*create)(void **handle);
    void *_3;
    int (*get_metadata)(void *handle, const void *data, size_t size_bytes, const qnn_binary **binary);
} qnn_system;

static void print_text(const char *before, const char *text) {
    fprintf(stdout, "%s\"", before);
    for (const unsigned char *at = (const unsigned char *)text; at && *at; at++) {
        fprintf(stdout, *at < ' ' || *at == '"' || *at == '\\' ? "\\u%04x" : "%c", *at);
    }
    fputc('"', stdout);
}

static void print_tensors(const char *key, qnn_tensors tensors) {
    fprintf(stdout, ",\"%s\":[", key);
    for (uint32_t i = 0; i < tensors.count; i++) {
        const qnn_tensor *tensor = &tensors.items[i];
        double scale = tensor->body.quantization.scale;
        bool scaled = tensor->body.quantization.kind == 0 && scale > 0 && scale < 1e30;
        print_text(i ? ",{\"name\":" : "{\"name\":", tensor->body.name);
        fprintf(stdout, ",\"type\":%u,\"scale\":%.9g,\"offset\":%d,\"shape\":[", tensor->body.type,
                scaled ? scale : 0, scaled ? tensor->body.quantization.offset : 0);
        for (uint32_t axis = 0; axis < tensor->body.rank; axis++) {
            fprintf(stdout, axis ? ",%u" : "%u", tensor->body.shape[axis]);
        }
        fputs("]}", stdout);
    }
    fputc(']', stdout);
}

#define START "\ncontext-binary: {"

static void print_binary(const qnn_binary *binary) {
    bool third = binary->version == 3;
    const qnn_content *content = third ? &binary->third.content : &binary->older.content;
    print_text(START "\"build\":", binary->older.origin.build);
    fprintf(stdout, ",\"backend_id\":%u,\"soc_model\":%u,\"least_bytes\":%llu,\"graphs\":[",
            binary->older.origin.backend_id, third ? binary->third.soc_model : 0,
            (unsigned long long)content->size_bytes);
    for (uint32_t i = 0; i < content->graph_count; i++) {
        print_text(i ? ",{\"name\":" : "{\"name\":", content->graphs[i].name);
        print_tensors("inputs", content->graphs[i].inputs);
        print_tensors("outputs", content->graphs[i].outputs);
        fputc('}', stdout);
    }
    fputc(']', stdout);
}

/* Returns why the library is of no use, or NULL once an answer is printed. */
static const char *answer(const char *library, const char *path) {
    void *opened = dlopen(library, RTLD_NOW), *handle = NULL;
    int (*get_providers)(const qnn_system ***, uint32_t *) =
        opened ? dlsym(opened, "QnnSystemInterface_getProviders") : NULL;
    if (!get_providers) return dlerror();
    const qnn_system **providers;
    uint32_t count = 0;
    if (get_providers(&providers, &count) || !count || !providers[0]->get_metadata || providers[0]->create(&handle)) {
        return "it is too old to give a binary's metadata";
    }
    size_t size_bytes;
    const void *data = runner_read_file("load", path, &size_bytes);
    const qnn_binary *binary = NULL;
    int code = providers[0]->get_metadata(handle, data, size_bytes, &binary);
    if (code || !binary) {
        fprintf(stdout, START "\"refused\":%d", code);
    } else if (binary->version < 1 || binary->version > 3) {
        return "it answers in a form that is newer than this opfarm";
    } else {
        print_binary(binary);
    }
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    const char *flaw = answer(argv[1], argv[2]);
    if (flaw) print_text(START "\"unusable\":", flaw);
    fputs("}\n", stdout);
    return fflush(stdout) != 0;
}
