// Uses the whole C API. Arguments: `cpu` or a simulated card, and a file to save a model in.

#include <math.h>

#include "check.h"

static warpmill_stream *stream;

static warpmill_buffer *floats(const float *values, size_t len) {
    warpmill_buffer *buffer;
    OK(values ? warpmill_buffer_upload(stream, WARPMILL_F32, values, len, &buffer)
              : warpmill_buffer_zeros(stream, WARPMILL_F32, len, &buffer));
    return buffer;
}

static bool holds(const warpmill_buffer *buffer, const float *expected, size_t len) {
    float values[16];
    OK(warpmill_buffer_read(stream, buffer, values, len));
    for (size_t i = 0; i < len; i++)
        if (!(fabsf(values[i] - expected[i]) <= 1e-6f)) return false;
    return true;
}

#define LIST(...) (const float[]){__VA_ARGS__}, sizeof(float[]){__VA_ARGS__} / sizeof(float)
#define HOLDS(buffer, ...) CHECK(holds(buffer, LIST(__VA_ARGS__)))
#define MATRIX(buffer, rows, cols) ((warpmill_matrix){buffer, rows, cols, 0})

static void vectors(void) {
    warpmill_buffer *a = floats(LIST(3, -4, 0)), *b = floats(LIST(1, 2, 4)), *out = floats(NULL, 3);
    warpmill_buffer *first, *wide, *index;
    OK(warpmill_buffer_slice(out, 0, 1, &first));
    OK(warpmill_add(stream, a, b, out));
    HOLDS(out, 4, -2, 4);
    OK(warpmill_sub(stream, out, a, out));
    OK(warpmill_mul(stream, out, b, out));
    HOLDS(out, 1, 4, 16);
    OK(warpmill_div(stream, a, b, out));
    OK(warpmill_scale(stream, 2, out, out));
    OK(warpmill_axpy(stream, 3, b, out, out));
    HOLDS(out, 9, 2, 12);
    OK(warpmill_activate(stream, WARPMILL_RELU, a, out));
    HOLDS(out, 3, 0, 0);

    OK(warpmill_sum(stream, a, first));
    HOLDS(first, -1);
    OK(warpmill_dot(stream, a, b, first));
    HOLDS(first, -5);
    OK(warpmill_norm(stream, a, first));
    HOLDS(first, 5);
    OK(warpmill_min(stream, a, first));
    HOLDS(first, -4);
    OK(warpmill_max(stream, a, first));
    HOLDS(first, 3);
    uint64_t largest;
    OK(warpmill_buffer_zeros(stream, WARPMILL_U64, 1, &index));
    OK(warpmill_argmax(stream, b, index));
    OK(warpmill_buffer_read(stream, index, &largest, 1));
    CHECK(largest == 2);

    double drawn[3];
    OK(warpmill_buffer_zeros(stream, WARPMILL_F64, 3, &wide));
    OK(warpmill_fill_uniform(stream, 1, 5, 6, wide));
    OK(warpmill_buffer_read(stream, wide, drawn, 3));
    CHECK(drawn[0] >= 5 && drawn[0] < 6 && drawn[0] != drawn[1]);
    OK(warpmill_fill_normal(stream, 1, 7, 0, wide));
    OK(warpmill_cast(stream, wide, out));
    OK(warpmill_fill(stream, 0.5, first));
    HOLDS(out, 0.5, 7, 7);
    OK(warpmill_buffer_write(stream, LIST(1, 2, 3), a));
    OK(warpmill_buffer_copy(stream, a, out));
    HOLDS(out, 1, 2, 3);

    FAILS(warpmill_add(NULL, a, b, out), WARPMILL_INVALID, "`stream` is null");
    FAILS(warpmill_add(stream, a, NULL, out), WARPMILL_INVALID, "`b` is null");
    FAILS(warpmill_add(stream, a, wide, out), WARPMILL_INVALID, "`b` does not hold f32");
    FAILS(warpmill_add(stream, a, first, out), WARPMILL_SHAPE, "`b` has 1 elements");
    FAILS(warpmill_sum(stream, out, first), WARPMILL_SHAPE, "overlap");
    FAILS(warpmill_activate(stream, 99, a, out), WARPMILL_INVALID, "99");
    FAILS(warpmill_fill(stream, 0, index), WARPMILL_INVALID, "WARPMILL_F32 or WARPMILL_F64");
    FAILS(warpmill_buffer_read(stream, out, drawn, 2), WARPMILL_SHAPE, "3 elements");
    FAILS(warpmill_buffer_read(stream, out, NULL, 3), WARPMILL_INVALID, "null");
    HOLDS(out, 1, 2, 3);
    warpmill_buffer *failed = a;
    FAILS(warpmill_buffer_slice(a, 2, SIZE_MAX, &failed), WARPMILL_INVALID, "3 elements");
    CHECK(failed == NULL);
    FAILS(warpmill_buffer_zeros(stream, WARPMILL_F32, (size_t)1 << 50, &failed),
          WARPMILL_OUT_OF_MEMORY, "4503599627370496 bytes");
    FAILS(warpmill_buffer_zeros(stream, WARPMILL_F32, 1, NULL), WARPMILL_INVALID, "`out` is null");

    warpmill_buffer_free(out);
    HOLDS(first, 1);
    CHECK(warpmill_buffer_len(wide) == 3 && warpmill_buffer_dtype(wide) == WARPMILL_F64);
    warpmill_buffer *rest[] = {a, b, first, wide, index, NULL};
    for (size_t i = 0; i < 6; i++) warpmill_buffer_free(rest[i]);
}

static void matrices(void) {
    warpmill_buffer *a = floats(LIST(1, 2, 3, 4)), *bias = floats(LIST(0, -20));
    warpmill_buffer *c = floats(NULL, 4), *y = floats(NULL, 2);
    warpmill_matrix square = MATRIX(a, 2, 2), out = MATRIX(c, 2, 2);
    OK(warpmill_gemm(stream, 1, square, square, 0, out, NULL));
    HOLDS(c, 7, 10, 15, 22);
    warpmill_product_options options = {.transpose_b = true, .bias = bias, .activation = WARPMILL_RELU};
    OK(warpmill_gemm(stream, 2, square, square, -1, out, &options));
    HOLDS(c, 3, 0, 7, 8);
    OK(warpmill_gemv(stream, 1, square, bias, 0, y, NULL));
    HOLDS(y, -40, -80);
    OK(warpmill_transpose(stream, square, out));
    HOLDS(c, 1, 3, 2, 4);
    OK(warpmill_softmax(stream, out, out));
    HOLDS(c, 0.11920292f, 0.88079708f, 0.11920292f, 0.88079708f);

    FAILS(warpmill_gemm(stream, 1, square, MATRIX(a, 1, 2), 0, out, NULL), WARPMILL_SHAPE, "1x2");
    FAILS(warpmill_gemm(stream, 1, MATRIX(a, 3, 2), square, 0, out, NULL), WARPMILL_SHAPE, "needs 6");
    FAILS(warpmill_gemm(stream, 1, square, out, 0, out, NULL), WARPMILL_SHAPE, "overlap");
    warpmill_buffer *all[] = {a, bias, c, y};
    for (size_t i = 0; i < 4; i++) warpmill_buffer_free(all[i]);
}

static bool until_right(const warpmill_epoch *epoch, void *last) {
    *(warpmill_epoch *)last = *epoch;
    return epoch->validation_accuracy < 1;
}

static void networks(const char *path) {
    const float corners[] = {-1, -1, -1, 1, 1, -1, 1, 1};
    const uint32_t exclusive_or[] = {0, 1, 1, 0};
    const warpmill_layer layers[] = {{16, WARPMILL_RELU, 0}, {2, WARPMILL_IDENTITY, 0}};
    warpmill_mlp *mlp, *loaded;
    warpmill_dataset *data, *values;
    warpmill_optimizer *adam, *adamw, *sgd;
    OK(warpmill_mlp_new(stream, 2, layers, 2, 7, &mlp));
    CHECK(warpmill_mlp_layers(mlp) == 2 && warpmill_mlp_width(mlp, 1) == 16);
    OK(warpmill_mlp_set_precision(mlp, WARPMILL_PRECISION_F32));
    OK(warpmill_dataset_classes(4, corners, 2, exclusive_or, &data));
    OK(warpmill_dataset_values(4, corners, 2, corners, 1, &values));
    OK(warpmill_optimizer_adam(0.05, 0.9, 0.999, 1e-8, 0, &adam));
    OK(warpmill_optimizer_adamw(-1, 0.9, 0.999, 1e-8, 0.01, &adamw));
    OK(warpmill_optimizer_sgd(0.05, 0, false, 0, &sgd));

    warpmill_epoch last = {0};
    warpmill_fit_options options = {
        .batch = 4, .epochs = 100, .validation = data, .on_epoch = until_right, .user = &last};
    OK(warpmill_mlp_fit(mlp, adam, data, &options));
    CHECK(last.validation_accuracy == 1 && last.number < 100);
    FAILS(warpmill_mlp_fit(mlp, adamw, data, &options), WARPMILL_INVALID, "learning rate");
    FAILS(warpmill_mlp_fit(mlp, adam, values, &options), WARPMILL_INVALID, "needs classes");

    float logits[8];
    warpmill_buffer *x = floats(corners, 8), *y = floats(NULL, 8), *gradient = floats(NULL, 8), *classes;
    OK(warpmill_mlp_predict(stream, mlp, x, y));
    OK(warpmill_buffer_read(stream, y, logits, 8));
    for (size_t row = 0; row < 4; row++)
        CHECK((logits[2 * row + 1] > logits[2 * row]) == exclusive_or[row]);
    OK(warpmill_mlp_save(stream, mlp, path));
    FAILS(warpmill_mlp_load(stream, "no such file", &loaded), WARPMILL_FILE, "no such file");
    OK(warpmill_mlp_load(stream, path, &loaded));
    CHECK(!warpmill_mlp_has_preprocessing(loaded) && !warpmill_mlp_has_preprocessing(NULL));
    OK(warpmill_mlp_predict(stream, loaded, x, gradient));
    CHECK(holds(gradient, logits, 8));

    warpmill_scorer *scorer;
    warpmill_totals totals[2];
    OK(warpmill_scorer_new(WARPMILL_CROSS_ENTROPY, &scorer));
    OK(warpmill_buffer_upload(stream, WARPMILL_U32, exclusive_or, 4, &classes));
    for (size_t step = 0; step < 2; step++) {
        OK(warpmill_mlp_forward(stream, loaded, x, y));
        OK(warpmill_scorer_add(stream, scorer, MATRIX(y, 4, 2), classes, gradient));
        OK(warpmill_mlp_backward(stream, loaded, gradient));
        OK(warpmill_optimizer_step(stream, sgd, loaded));
        OK(warpmill_scorer_take(stream, scorer, &totals[step]));
    }
    CHECK(totals[0].hits == 4 && totals[1].loss < totals[0].loss);

    float weight[32] = {0}, bias[2] = {1, 2};
    OK(warpmill_mlp_write_layer(stream, mlp, 1, weight, 32, bias, 2));
    OK(warpmill_mlp_predict(stream, mlp, x, y));
    HOLDS(y, 1, 2, 1, 2, 1, 2, 1, 2);
    OK(warpmill_mlp_read_layer(stream, loaded, 1, weight, 32, bias, 2));
    CHECK(weight[0] != 0 && bias[1] != 2);
    FAILS(warpmill_mlp_read_layer(stream, mlp, 1, weight, 31, bias, 2), WARPMILL_INVALID, "31");

    warpmill_buffer *all[] = {x, y, gradient, classes};
    for (size_t i = 0; i < 4; i++) warpmill_buffer_free(all[i]);
    warpmill_scorer_free(scorer);
    warpmill_optimizer_free(adam);
    warpmill_optimizer_free(adamw);
    warpmill_optimizer_free(sgd);
    warpmill_dataset_free(data);
    warpmill_dataset_free(values);
    warpmill_mlp_free(mlp);
    warpmill_mlp_free(loaded);
}

int main(int count, char **arguments) {
    CHECK(count == 3 && *warpmill_version() && !*warpmill_last_error());
    warpmill_device *device;
    FAILS(warpmill_device_simulated("abacus", &device), WARPMILL_INVALID, "abacus");
    bool on_cpu = strcmp(arguments[1], "cpu") == 0;
    OK(on_cpu ? warpmill_device_cpu(2, &device) : warpmill_device_simulated(arguments[1], &device));
    CHECK(strstr(warpmill_device_name(device), on_cpu ? "CPU" : "simulated"));
    OK(warpmill_stream_new(device, &stream));
    CHECK((warpmill_stream_raw(stream) == NULL) == on_cpu);
    warpmill_device_free(device);

    vectors();
    matrices();
    networks(arguments[2]);

    OK(warpmill_stream_synchronize(stream));
    warpmill_stream_free(stream);
}
