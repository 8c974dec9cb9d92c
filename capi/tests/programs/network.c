// Builds networks, and trains them in a loop of its own, from graphs and from a loader.
// Arguments: `cpu` or a simulated card, and a path to write to.

#include <math.h>
#include <pthread.h>

#include "check.h"

static warpmill_device *device;
static warpmill_stream *stream;
static warpmill_buffer *made[64];
static size_t made_count;
// Two rows for `line`, which misses their targets by 1 and by 2.
static warpmill_buffer *x, *y;

static warpmill_buffer *upload(warpmill_dtype dtype, const void *values, size_t len) {
    CHECK(made_count < sizeof made / sizeof *made);
    OK(warpmill_buffer_upload(stream, dtype, values, len, &made[made_count]));
    return made[made_count++];
}

static bool near(double value, double expected) { return fabs(value - expected) <= 1e-5; }

static bool all_near(const float *values, const float *expected, size_t len) {
    for (size_t i = 0; i < len; i++)
        if (!near(values[i], expected[i])) {
            fprintf(stderr, "element %zu is %g, not %g\n", i, values[i], expected[i]);
            return false;
        }
    return true;
}

static bool holds(const warpmill_buffer *buffer, const float *expected, size_t len) {
    float values[4];
    OK(warpmill_buffer_read(stream, buffer, values, len));
    return all_near(values, expected, len);
}

typedef warpmill_status reader(const warpmill_stream *, const warpmill_mlp *, const char *, float *,
                               size_t);

static bool reads(reader *read, warpmill_mlp *mlp, const char *name, const float *expected,
                  size_t len) {
    float values[4];
    OK(read(stream, mlp, name, values, len));
    return all_near(values, expected, len);
}

#define LIST(type, ...) (const type[]){__VA_ARGS__}, sizeof(type[]){__VA_ARGS__} / sizeof(type)
#define FLOATS(...) upload(WARPMILL_F32, LIST(float, __VA_ARGS__))
#define HOLDS(buffer, ...) CHECK(holds(buffer, LIST(float, __VA_ARGS__)))
#define SET(mlp, name, ...) \
    OK(warpmill_mlp_write_parameter(stream, mlp, name, LIST(float, __VA_ARGS__)))
#define PARAMETER(mlp, name, ...) \
    CHECK(reads(warpmill_mlp_read_parameter, mlp, name, LIST(float, __VA_ARGS__)))
#define GRADIENT(mlp, name, ...) \
    CHECK(reads(warpmill_mlp_read_parameter_gradient, mlp, name, LIST(float, __VA_ARGS__)))
#define INVALID(call, words) FAILS(call, WARPMILL_INVALID, words)
#define NETWORK(it) ((warpmill_trainable){.mlp = it})

// x0 + 2 x1 + 0.5
static warpmill_mlp *line(void) {
    warpmill_mlp *mlp;
    OK(warpmill_mlp_new(stream, 2, &(warpmill_layer){1, WARPMILL_IDENTITY, 0}, 1, 0, &mlp));
    SET(mlp, "0.weight", 1, 2);
    SET(mlp, "0.bias", 0.5);
    return mlp;
}

static warpmill_optimizer *sgd(double rate) {
    warpmill_optimizer *optimizer;
    OK(warpmill_optimizer_sgd(rate, 0, false, 0, &optimizer));
    return optimizer;
}

static void nodes_and_names(void) {
    warpmill_builder *builder;
    warpmill_mlp *mlp;
    OK(warpmill_builder_new(2, &builder));
    INVALID(warpmill_builder_end_residual(builder), "no residual branch");
    INVALID(warpmill_builder_dense(builder, 2, 99), "99");
    OK(warpmill_builder_scale(builder));
    OK(warpmill_builder_begin_residual(builder));
    OK(warpmill_builder_layer_norm(builder, 3));
    OK(warpmill_builder_dense(builder, 2, WARPMILL_IDENTITY));
    OK(warpmill_builder_without_bias(builder));
    OK(warpmill_builder_layer_init(builder, WARPMILL_INIT_ZEROS, 0));
    INVALID(warpmill_builder_build(stream, builder, &mlp), "not ended");
    OK(warpmill_builder_end_residual(builder));
    OK(warpmill_builder_activation(builder, WARPMILL_RELU));
    OK(warpmill_builder_build(stream, builder, &mlp));

    const char *names[] = {"0.weight", "2.weight", "2.bias", "4.weight"};
    const size_t *shape;
    size_t axes;
    CHECK(warpmill_mlp_parameters(mlp) == 4 && !warpmill_mlp_parameter_name(mlp, 4));
    for (size_t i = 0; i < 4; i++) CHECK(!strcmp(warpmill_mlp_parameter_name(mlp, i), names[i]));
    OK(warpmill_mlp_parameter_shape(mlp, "4.weight", &shape, &axes));
    CHECK(axes == 2 && shape[0] == 2 && shape[1] == 2 && warpmill_mlp_views(mlp) == 3);
    INVALID(warpmill_mlp_parameter_shape(mlp, "4.bias", &shape, &axes), "4.bias");
    FAILS(warpmill_mlp_write_parameter(stream, mlp, "2.bias", LIST(float, 1)), WARPMILL_SHAPE, "[2]");
    PARAMETER(mlp, "4.weight", 0, 0, 0, 0);

    // Scaled to (1, 3), normalized to (-0.5, 0.5), multiplied to (-3, 2), and added to (-2, 5).
    SET(mlp, "0.weight", 2, 1);
    SET(mlp, "4.weight", 8, 2, 0, 4);
    warpmill_buffer *out = FLOATS(7, 7);
    OK(warpmill_mlp_forward(stream, mlp, FLOATS(0.5, 3), out));
    HOLDS(out, 0, 5);
    OK(warpmill_mlp_backward(stream, mlp, FLOATS(1, 1)));
    GRADIENT(mlp, "4.weight", 0, 0, -0.5, 0.5);
    warpmill_mlp_free(mlp);

    OK(warpmill_builder_begin_residual(builder));
    OK(warpmill_builder_dense(builder, 3, WARPMILL_IDENTITY));
    OK(warpmill_builder_end_residual(builder));
    INVALID(warpmill_builder_build(stream, builder, &mlp), "residual");
    CHECK(mlp == NULL);
    warpmill_builder_free(builder);
}

static void first_weights_and_dropout(void) {
    warpmill_builder *builder;
    warpmill_mlp *old, *mlp;
    float weights[4], outputs[4];
    OK(warpmill_mlp_new(stream, 2, &(warpmill_layer){2, WARPMILL_TANH, 0.5}, 1, 7, &old));
    OK(warpmill_builder_new(2, &builder));
    OK(warpmill_builder_dense(builder, 2, WARPMILL_TANH));
    OK(warpmill_builder_dropout(builder, 0.5));
    OK(warpmill_builder_seed(builder, 7));
    OK(warpmill_builder_build(stream, builder, &mlp));
    warpmill_buffer *out = FLOATS(0, 0, 0, 0);
    OK(warpmill_mlp_forward(stream, old, x, out));
    OK(warpmill_buffer_read(stream, out, outputs, 4));
    OK(warpmill_mlp_forward(stream, mlp, x, out));
    CHECK(holds(out, outputs, 4));
    warpmill_mlp_free(mlp);

    // He's are LeCun's with twice the variance.
    OK(warpmill_mlp_read_parameter(stream, old, "0.weight", weights, 4));
    for (size_t i = 0; i < 4; i++) weights[i] *= sqrtf(2);
    OK(warpmill_builder_init(builder, WARPMILL_INIT_HE, 0));
    OK(warpmill_builder_build(stream, builder, &mlp));
    CHECK(reads(warpmill_mlp_read_parameter, mlp, "0.weight", weights, 4));
    warpmill_mlp_free(mlp);
    INVALID(warpmill_builder_init(builder, 99, 0), "99");
    OK(warpmill_builder_init(builder, WARPMILL_INIT_SIREN, -1));
    INVALID(warpmill_builder_build(stream, builder, &mlp), "frequency is -1");
    warpmill_builder_free(builder);
    warpmill_mlp_free(old);
}

static void gradients_and_views(void) {
    warpmill_mlp *mlp = line(), *target;
    warpmill_buffer *out = FLOATS(0, 0), *delta = FLOATS(1, 2), *to_input = FLOATS(0, 0, 0, 0);
    warpmill_buffer *values, *gradient;
    OK(warpmill_mlp_clone(stream, mlp, &target));
    INVALID(warpmill_mlp_gradient_view(mlp, 0, &gradient), "no gradient");
    INVALID(warpmill_mlp_parameter_view(mlp, 1, &values), "no view 1");
    OK(warpmill_mlp_forward(stream, mlp, x, out));
    OK(warpmill_mlp_backward_to_input(stream, mlp, delta, to_input));
    HOLDS(to_input, 1, 2, 2, 4);
    OK(warpmill_mlp_accumulate(stream, mlp, FLOATS(1, 0), to_input));
    HOLDS(to_input, 1, 2, 0, 0);
    GRADIENT(mlp, "0.weight", 2, 2);
    OK(warpmill_mlp_clear_gradients(stream, mlp));
    OK(warpmill_mlp_accumulate(stream, mlp, delta, NULL));
    GRADIENT(mlp, "0.bias", 3);

    OK(warpmill_mlp_parameter_view(mlp, 0, &values));
    OK(warpmill_mlp_gradient_view(mlp, 0, &gradient));
    OK(warpmill_axpy(stream, 2, gradient, values, values));
    PARAMETER(mlp, "0.weight", 3, 6);
    INVALID(warpmill_mlp_backward(stream, mlp, delta), "weights");

    OK(warpmill_mlp_blend_from(stream, 0.25, mlp, target));
    PARAMETER(target, "0.weight", 1.5, 3);
    OK(warpmill_mlp_copy_from(stream, mlp, target));
    PARAMETER(target, "0.bias", 6.5);
    INVALID(warpmill_mlp_blend_from(stream, 2, mlp, target), "fraction");
    INVALID(warpmill_mlp_blend_from(stream, 0.5, mlp, mlp), "same network");
    INVALID(warpmill_mlp_copy_from(stream, NULL, NULL), "`from` is null");

    // A view outlives its network.
    warpmill_mlp_free(mlp);
    warpmill_mlp_free(target);
    warpmill_buffer *sum = FLOATS(0);
    OK(warpmill_sum(stream, values, sum));
    HOLDS(sum, 15.5);
    warpmill_buffer_free(values);
    warpmill_buffer_free(gradient);
}

static warpmill_weighted_totals score(warpmill_objective *objective, warpmill_matrix outputs,
                                      warpmill_buffer *targets, warpmill_buffer *weights,
                                      warpmill_buffer *gradient) {
    warpmill_scorer *scorer;
    warpmill_weighted_totals totals;
    OK(warpmill_scorer_with_objective(objective, &scorer));
    warpmill_objective_free(objective);
    OK(warpmill_scorer_add_weighted(stream, scorer, outputs, targets, weights, gradient));
    OK(warpmill_scorer_take_weighted(stream, scorer, &totals));
    warpmill_scorer_free(scorer);
    return totals;
}

static void objectives(void) {
    warpmill_objective *objective;
    warpmill_matrix outputs = {FLOATS(1.5, 2.5), 2, 1, 0};
    warpmill_buffer *gradient = FLOATS(0, 0), *weights = FLOATS(3, 1);
    OK(warpmill_objective_new(WARPMILL_HUBER, &objective));
    OK(warpmill_objective_set_huber_delta(objective, 0.5));
    warpmill_weighted_totals totals = score(objective, outputs, y, weights, gradient);
    CHECK(near(totals.loss, 3 * 0.375 + 0.875) && totals.weight == 4 && totals.rows == 4);
    HOLDS(gradient, 0.375, 0.125);

    // Both rows give their classes the probabilities 1/4 and 3/4.
    warpmill_matrix logits = {FLOATS(0, logf(3), 0, logf(3)), 2, 2, 0};
    warpmill_buffer *classes = upload(WARPMILL_U32, LIST(uint32_t, 0, 1));
    OK(warpmill_objective_new(WARPMILL_CROSS_ENTROPY, &objective));
    OK(warpmill_objective_set_class_weights(objective, LIST(float, 1, 2)));
    totals = score(objective, logits, classes, weights, NULL);
    CHECK(near(totals.loss, 3 * log(4) - 2 * log(0.75)));
    CHECK(totals.hits == 1 && totals.weight == 5 && totals.rows == 4);
    OK(warpmill_objective_new(WARPMILL_CROSS_ENTROPY, &objective));
    OK(warpmill_objective_set_label_smoothing(objective, 0.5));
    totals = score(objective, logits, classes, weights, NULL);
    CHECK(near(totals.loss, 2.5 * log(4) - 1.5 * log(0.75)));

    warpmill_scorer *scorer;
    OK(warpmill_scorer_new(WARPMILL_MSE, &scorer));
    OK(warpmill_scorer_add_weighted(stream, scorer, outputs, y, FLOATS(1, -1), gradient));
    INVALID(warpmill_scorer_take_weighted(stream, scorer, &totals), "row 1");
    warpmill_scorer_free(scorer);
}

static void steps(void) {
    warpmill_mlp *first = line(), *second = line();
    warpmill_optimizer *optimizer = sgd(1);
    warpmill_scorer *scorer;
    warpmill_totals totals;
    OK(warpmill_scorer_new(WARPMILL_MSE, &scorer));
    OK(warpmill_optimizer_train_step(stream, optimizer, first, scorer, x, y, FLOATS(3, 1)));
    OK(warpmill_scorer_take(stream, scorer, &totals));
    CHECK(near(totals.loss, 7));
    PARAMETER(first, "0.weight", -0.5, 1);
    warpmill_buffer *classes = upload(WARPMILL_U32, LIST(uint32_t, 0, 1));
    INVALID(warpmill_optimizer_train_step(stream, optimizer, first, scorer, x, classes, NULL), "f32");

    bool frozen, decays;
    float factor;
    OK(warpmill_mlp_set_parameter_settings(second, "0.bias", true, true, 1));
    OK(warpmill_mlp_set_parameter_settings(second, "0.weight", false, true, 0.5));
    INVALID(warpmill_mlp_set_parameter_settings(second, "0.weight", false, true, -1), "factor");
    OK(warpmill_mlp_parameter_settings(second, "0.weight", &frozen, &decays, &factor));
    CHECK(!frozen && decays && factor == 0.5);
    warpmill_buffer *out = FLOATS(0, 0), *to_input = FLOATS(0, 0, 0, 0);
    OK(warpmill_mlp_forward(stream, second, x, out));
    OK(warpmill_optimizer_backward_step(stream, optimizer, second, FLOATS(1, 2), to_input));
    HOLDS(to_input, 1, 2, 2, 4);
    PARAMETER(second, "0.weight", 0.5, 1);
    PARAMETER(second, "0.bias", 0.5);

    // The gradients are (1, -1), (1, -1) and (4, 4), whose norm of 6 is clipped to 3.
    warpmill_buffer *own = FLOATS(0, 0), *delta = FLOATS(1, -1), *half;
    warpmill_trainable all[] = {NETWORK(first), NETWORK(second), {NULL, own, FLOATS(4, 4)}};
    for (size_t i = 0; i < 2; i++) {
        OK(warpmill_mlp_forward(stream, all[i].mlp, x, out));
        OK(warpmill_mlp_backward(stream, all[i].mlp, delta));
    }
    OK(warpmill_optimizer_set_clip_norm(optimizer, 3));
    OK(warpmill_optimizer_step_all(stream, optimizer, all, 3));
    PARAMETER(second, "0.weight", 0.25, 1.25);

    OK(warpmill_buffer_slice(own, 0, 1, &half));
    const struct {
        warpmill_trainable item;
        const char *words;
    } mistakes[] = {{all[0], "0 and 3"}, {all[2], "2 and 3"}, {{NULL, half, half}, "slice"},
                    {{first, out, delta}, "either"}, {{NULL, out, NULL}, "`gradient` is null"}};
    for (size_t i = 0; i < sizeof mistakes / sizeof *mistakes; i++) {
        warpmill_trainable more[] = {all[0], all[1], all[2], mistakes[i].item};
        INVALID(warpmill_optimizer_step_all(stream, optimizer, more, 4), mistakes[i].words);
    }
    PARAMETER(first, "0.weight", -1, 1.5);
    HOLDS(own, -2, -2);

    warpmill_optimizer_state *state;
    OK(warpmill_optimizer_read_state(stream, optimizer, all[2], &state));
    CHECK(warpmill_optimizer_state_steps(state) == 1);
    OK(warpmill_optimizer_write_state(stream, optimizer, all[2], state));
    FAILS(warpmill_optimizer_write_state(stream, optimizer, all[0], state), WARPMILL_SHAPE, "values");
    warpmill_optimizer_state_free(state);
    warpmill_buffer_free(half);
    warpmill_scorer_free(scorer);
    warpmill_optimizer_free(optimizer);
    warpmill_mlp_free(first);
    warpmill_mlp_free(second);
}

typedef struct {
    warpmill_mlp *mlp;
    warpmill_optimizer *optimizer;
    warpmill_scorer *scorer;
} learner;

static learner with_adam(warpmill_mlp *mlp, double rate) {
    learner it = {.mlp = mlp};
    OK(warpmill_optimizer_adam(rate, 0.9, 0.999, 1e-8, 0, &it.optimizer));
    OK(warpmill_scorer_new(WARPMILL_MSE, &it.scorer));
    return it;
}

static warpmill_status step(void *user) {
    learner *it = user;
    return warpmill_optimizer_train_step(stream, it->optimizer, it->mlp, it->scorer, x, y, NULL);
}

static warpmill_status synchronize(void *user) { return warpmill_stream_synchronize(user); }

static warpmill_status give_up(void *user) { return *(warpmill_status *)user; }

static void graphs_and_states(const char *path) {
    learner all[4] = {with_adam(line(), 0.25), with_adam(line(), 0.25)};
    learner *replayed = &all[0], *direct = &all[1], *cloned = &all[2], *restored = &all[3];
    warpmill_graph *graph;
    FAILS(warpmill_stream_capture(stream, give_up, &(warpmill_status){-7}, &graph), -7, "-7");
    CHECK(graph == NULL && !strstr(warpmill_last_error(), "after"));
    INVALID(warpmill_stream_capture(stream, synchronize, stream, &graph), "cannot be captured");
    INVALID(warpmill_stream_capture(stream, NULL, NULL, &graph), "`work` is null");
    OK(warpmill_stream_capture(stream, step, replayed, &graph));
    PARAMETER(replayed->mlp, "0.weight", 1, 2);
    // Adam's first step is the learning rate.
    OK(warpmill_stream_replay(stream, graph));
    PARAMETER(replayed->mlp, "0.weight", 0.75, 1.75);
    OK(step(direct));
    OK(warpmill_optimizer_set_learning_rate(replayed->optimizer, -1));
    INVALID(warpmill_stream_replay(stream, graph), "-1");
    for (size_t i = 0; i < 2; i++) OK(warpmill_optimizer_set_learning_rate(all[i].optimizer, 0.5));

    warpmill_optimizer_state *state;
    for (size_t i = 2; i < 4; i++) {
        all[i] = with_adam(NULL, 0.5);
        OK(warpmill_mlp_clone(stream, replayed->mlp, &all[i].mlp));
    }
    warpmill_optimizer_free(cloned->optimizer);
    OK(warpmill_optimizer_clone(replayed->optimizer, &cloned->optimizer));
    CHECK(warpmill_optimizer_learning_rate(cloned->optimizer) == 0.5);
    FAILS(warpmill_optimizer_state_load(path, &state), WARPMILL_FILE, path);
    OK(warpmill_optimizer_read_state(stream, replayed->optimizer, NETWORK(replayed->mlp), &state));
    OK(warpmill_optimizer_state_save(state, path));
    warpmill_optimizer_state_free(state);
    OK(warpmill_optimizer_state_load(path, &state));
    OK(warpmill_optimizer_write_state(stream, restored->optimizer, NETWORK(restored->mlp), state));
    warpmill_optimizer_state_free(state);

    // The original goes first, so the clone meets its network only once the weights differ.
    float weights[4][2];
    for (size_t i = 0; i < 4; i++) {
        OK(i == 0 ? warpmill_stream_replay(stream, graph) : step(&all[i]));
        OK(warpmill_mlp_read_parameter(stream, all[i].mlp, "0.weight", weights[i], 2));
        CHECK(memcmp(weights[0], weights[i], sizeof *weights) == 0);
        warpmill_mlp_free(all[i].mlp);
        warpmill_optimizer_free(all[i].optimizer);
        warpmill_scorer_free(all[i].scorer);
    }
    // The gradient of the first weight was 1, and then 0.5.
    CHECK(near(weights[0][0], 0.75 - 0.5 * (0.14 / 0.19) / sqrt(0.001249 / 0.001999)));
    // A graph outlives what it was captured from.
    OK(warpmill_stream_replay(stream, graph));
    warpmill_graph_free(graph);
}

typedef struct {
    const warpmill_mlp *mlp;
    float input;
} request;

static void *serve(void *user) {
    const request *it = user;
    warpmill_stream *own;
    warpmill_workspace *workspace;
    warpmill_buffer *in, *out;
    OK(warpmill_stream_new(device, &own));
    OK(warpmill_workspace_new(own, it->mlp, 1, &workspace));
    OK(warpmill_buffer_upload(own, WARPMILL_F32, LIST(float, it->input, 0, 0, it->input), &in));
    OK(warpmill_buffer_zeros(own, WARPMILL_F32, 2, &out));
    for (int i = 0; i < 10; i++) {
        float outputs[2];
        OK(warpmill_mlp_predict_with(own, it->mlp, workspace, in, out));
        OK(warpmill_buffer_read(own, out, outputs, 2));
        CHECK(all_near(outputs, LIST(float, 3 * it->input, 4 * it->input)));
    }
    warpmill_buffer_free(in);
    warpmill_buffer_free(out);
    warpmill_workspace_free(workspace);
    warpmill_stream_free(own);
    return NULL;
}

static void serving(void) {
    const warpmill_layer layers[] = {{2, WARPMILL_RELU, 0}, {1, WARPMILL_IDENTITY, 0}};
    warpmill_mlp *mlp, *other = line();
    OK(warpmill_mlp_new(stream, 2, layers, 2, 0, &mlp));
    SET(mlp, "0.weight", 1, 0, 0, 2);
    SET(mlp, "2.weight", 3, 2);
    request requests[] = {{mlp, 1}, {mlp, 2}, {mlp, 3}};
    pthread_t threads[3];
    for (size_t i = 0; i < 3; i++) CHECK(!pthread_create(&threads[i], NULL, serve, &requests[i]));
    for (size_t i = 0; i < 3; i++) CHECK(!pthread_join(threads[i], NULL));

    warpmill_workspace *workspace;
    warpmill_buffer *out = FLOATS(7, 7);
    OK(warpmill_workspace_new(stream, other, 2, &workspace));
    INVALID(warpmill_mlp_predict_with(stream, mlp, workspace, x, out), "another network's");
    HOLDS(out, 7, 7);
    warpmill_workspace_free(workspace);
    warpmill_mlp_free(mlp);
    warpmill_mlp_free(other);
}

// Gives the rows of `x` and `y` with the weights 3 and 1, and fails once `user` has counted down.
static warpmill_status load(const uint32_t *rows, size_t count, float *features, void *targets,
                            float *weights, void *user) {
    for (size_t i = 0; i < count; i++) {
        features[2 * i] = rows[i] == 0, features[2 * i + 1] = rows[i] == 1;
        ((float *)targets)[i] = 0.5;
        if (weights) weights[i] = rows[i] == 0 ? 3 : 1;
    }
    return user && --*(int *)user < 0 ? -42 : WARPMILL_OK;
}

static warpmill_status load_classes(const uint32_t *rows, size_t count, float *features,
                                    void *targets, float *weights, void *user) {
    OK(load(rows, count, features, targets, weights, user));
    for (size_t i = 0; i < count; i++) ((uint32_t *)targets)[i] = rows[i];
    return WARPMILL_OK;
}

// Trains `line` at a rate of 1, and frees `data`.
static void fits(warpmill_trainer *trainer, warpmill_dataset *data, float first, float second) {
    warpmill_mlp *mlp = line();
    warpmill_optimizer *optimizer = sgd(9);
    warpmill_workspace *workspace;
    warpmill_buffer *view;
    OK(warpmill_optimizer_set_learning_rate(optimizer, 1));
    OK(warpmill_workspace_new(stream, mlp, 2, &workspace));
    OK(warpmill_mlp_parameter_view(mlp, 0, &view));
    OK(warpmill_trainer_fit(trainer, mlp, optimizer, data));
    PARAMETER(mlp, "0.weight", first, second);

    // The view and the workspace are still this network's.
    static warpmill_buffer *out;
    if (!out) out = FLOATS(7, 7);
    OK(warpmill_scale(stream, 2, view, view));
    PARAMETER(mlp, "0.weight", 2 * first, 2 * second);
    OK(warpmill_mlp_predict_with(stream, mlp, workspace, x, out));
    warpmill_buffer_free(view);
    warpmill_workspace_free(workspace);
    warpmill_optimizer_free(optimizer);
    warpmill_dataset_free(data);
    warpmill_mlp_free(mlp);
}

static void data_sets(void) {
    warpmill_trainer *trainer;
    warpmill_dataset *data;
    OK(warpmill_trainer_new(WARPMILL_MSE, &trainer));
    OK(warpmill_trainer_set_epochs(trainer, 1));
    OK(warpmill_dataset_from_buffers(stream, x, 2, y, &data));
    INVALID(warpmill_dataset_set_weights(data, LIST(float, 3, -1)), "row 1");
    OK(warpmill_dataset_set_weights(data, LIST(float, 3, 1)));
    fits(trainer, data, -0.5, 1);
    OK(warpmill_dataset_from_loader(2, 2, WARPMILL_F32, 1, true, load, NULL, &data));
    fits(trainer, data, -0.5, 1);
    OK(warpmill_dataset_from_loader(2, 2, WARPMILL_F32, 1, false, load, NULL, &data));
    fits(trainer, data, 0, 0);

    // As targets the classes are 0 and 1, which both rows miss by 1.5.
    OK(warpmill_dataset_from_loader(2, 2, WARPMILL_U32, 1, false, load_classes, NULL, &data));
    fits(trainer, data, -0.5, 0.5);
    warpmill_objective *huber;
    OK(warpmill_objective_new(WARPMILL_HUBER, &huber));
    OK(warpmill_objective_set_huber_delta(huber, 0.5));
    OK(warpmill_trainer_set_objective(trainer, huber));
    warpmill_objective_free(huber);
    OK(warpmill_dataset_from_buffers(stream, x, 2, upload(WARPMILL_U32, LIST(uint32_t, 0, 1)), &data));
    fits(trainer, data, 0.75, 1.75);

    int batches = 3;
    warpmill_mlp *mlp = line();
    warpmill_optimizer *optimizer = sgd(1);
    INVALID(warpmill_dataset_from_loader(2, 2, WARPMILL_F64, 1, true, load, NULL, &data), "type 2");
    INVALID(warpmill_dataset_from_loader(2, 2, WARPMILL_F32, 1, true, NULL, NULL, &data), "`load`");
    OK(warpmill_dataset_from_loader(2, 2, WARPMILL_F32, 1, true, load, &batches, &data));
    OK(warpmill_trainer_set_epochs(trainer, 9));
    FAILS(warpmill_trainer_fit(trainer, mlp, optimizer, data), -42, "the loader");
    PARAMETER(mlp, "0.weight", 1, 2);
    warpmill_dataset_free(data);
    warpmill_optimizer_free(optimizer);
    warpmill_mlp_free(mlp);
    warpmill_trainer_free(trainer);
}

static void encodings(void) {
    warpmill_builder *builder;
    warpmill_mlp *mlp;
    warpmill_hash_grid grid = {.levels = 1, .features = 1, .table_size = 4, .base_resolution = 1};
    OK(warpmill_builder_new(2, &builder));
    OK(warpmill_builder_encode_hash_grid(builder, 0, 1, grid));
    OK(warpmill_builder_dense(builder, 1, WARPMILL_IDENTITY));
    INVALID(warpmill_builder_build(stream, builder, &mlp), "growth of 0");
    warpmill_builder_free(builder);

    grid.growth = 2;
    OK(warpmill_builder_new(2, &builder));
    OK(warpmill_builder_encode_hash_grid(builder, 0, 1, grid));
    OK(warpmill_builder_encode_embedding(builder, 1, 2, 1));
    OK(warpmill_builder_encode_identity(builder, 0, 1));
    OK(warpmill_builder_encode_frequency(builder, 0, 1, 1));
    OK(warpmill_builder_dense(builder, 1, WARPMILL_IDENTITY));
    OK(warpmill_builder_build(stream, builder, &mlp));
    warpmill_builder_free(builder);
    SET(mlp, "0.weight", 2, 4);
    SET(mlp, "2.weight", 10, 20);
    SET(mlp, "8.weight", 1, 1, 1, 1, 1);
    warpmill_buffer *row = FLOATS(0.5, 1), *output = FLOATS(0);
    OK(warpmill_mlp_predict(stream, mlp, row, output));
    HOLDS(output, 3 + 20 + 0.5 + 1 + 0);

    // The one row misses by 0.5, however often it is drawn.
    warpmill_optimizer *optimizer = sgd(1);
    warpmill_scorer *scorer;
    OK(warpmill_scorer_new(WARPMILL_MSE, &scorer));
    OK(warpmill_mlp_set_parameter_sparse(mlp, "2.weight", true));
    INVALID(warpmill_mlp_set_parameter_sparse(mlp, "8.weight", true), "table");
    warpmill_buffer *target = FLOATS(24);
    OK(warpmill_optimizer_train_step_sampled(stream, optimizer, mlp, scorer, row, target, NULL, 4, 0));
    PARAMETER(mlp, "0.weight", 1.5, 3.5);
    PARAMETER(mlp, "2.weight", 10, 19);
    warpmill_scorer_free(scorer);
    warpmill_optimizer_free(optimizer);
    warpmill_mlp_free(mlp);
}

int main(int count, char **arguments) {
    CHECK(count == 3);
    bool on_cpu = strcmp(arguments[1], "cpu") == 0;
    OK(on_cpu ? warpmill_device_cpu(2, &device) : warpmill_device_simulated(arguments[1], &device));
    OK(warpmill_stream_new(device, &stream));
    x = FLOATS(1, 0, 0, 1), y = FLOATS(0.5, 0.5);

    nodes_and_names();
    first_weights_and_dropout();
    gradients_and_views();
    objectives();
    steps();
    graphs_and_states(arguments[2]);
    serving();
    data_sets();
    encodings();

    while (made_count > 0) warpmill_buffer_free(made[--made_count]);
    warpmill_stream_free(stream);
    warpmill_device_free(device);
}
