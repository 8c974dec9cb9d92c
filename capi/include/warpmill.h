// warpmill: vector ops, BLAS and multilayer perceptrons on CPUs and on CUDA.
//
// - A function that can fail returns a warpmill_status. A null pointer is an error unless its
//   description allows one; any other pointer must be valid for what it is described as.
// - A new handle is written to `out`, or null on failure. Each has a `_free`, which takes null too.
//   Handles keep what they were made from alive, so they can be freed in any order.
// - Any thread may use any handle. No two may use a network, optimizer, scorer, trainer, builder,
//   objective, data set or workspace at once unless both take it as `const`, nor a buffer's
//   elements while one of them writes.
// - A callback must return: it may not throw, or jump out.
// - Inputs come first and the output last. They have one element type, and do not overlap unless a
//   description says that they may.
// - No call changes the thread's current CUDA context, prints, or exits.

#ifndef WARPMILL_H
#define WARPMILL_H

// Made by scripts/generate-header. Do not edit.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Defined in dlpack.h.
struct DLManagedTensor;
struct DLManagedTensorVersioned;

// An array on one device. Lengths and offsets count elements.
typedef struct warpmill_buffer warpmill_buffer;

// The nodes of a network, from input to output. `warpmill_builder_build` checks their settings,
// and that they fit together. Node `i` has the parameters `{2i}.weight` and `{2i}.bias`.
typedef struct warpmill_builder warpmill_builder;

// Rows of features and their targets: copied from the host, on a device, or from a loader.
typedef struct warpmill_dataset warpmill_dataset;

// The CPU, or one CUDA card.
typedef struct warpmill_device warpmill_device;

// Calls that run again on whatever their buffers then hold. It keeps those buffers alive.
//
// Scalar arguments stay as they were when captured. An optimizer's steps go on counting and follow
// its learning rate, and dropout draws new masks.
typedef struct warpmill_graph warpmill_graph;

// A multilayer perceptron on one device. Its batches are `WARPMILL_F32` rows, one after another.
typedef struct warpmill_mlp warpmill_mlp;

// A loss with settings. A scorer or a trainer takes a copy, and checks it on first use.
//
// With weights on rows or classes, a batch's loss is the weighted mean, as in PyTorch.
typedef struct warpmill_objective warpmill_objective;

// An update rule with PyTorch's formulas. Its settings are checked when a step uses them.
//
// It keeps moments and a count of steps for each network or buffer that it has stepped. A network
// that it has not seen starts from zero, unless its weights are exactly those of one that it has:
// so a clone or a reload goes on where the original stopped. Every kind of step can be captured.
typedef struct warpmill_optimizer warpmill_optimizer;

// An optimizer's moments and count of steps for one network or buffer, copied to the host. Any
// device can take it.
typedef struct warpmill_optimizer_state warpmill_optimizer_state;

// Adds up a loss on the device, batch after batch.
typedef struct warpmill_scorer warpmill_scorer;

// A queue of work on one device. Streams wait by themselves for each other's work on a buffer.
typedef struct warpmill_stream warpmill_stream;

// A run's settings, for any number of runs. Those that depend on the run are checked as it starts.
typedef struct warpmill_trainer warpmill_trainer;

// Working memory for one thread's predictions with one network.
typedef struct warpmill_workspace warpmill_workspace;

// How a call went. Unless it is `WARPMILL_OK`, `warpmill_last_error` has the details.
//
// The status of a callback that fails is passed on as it is. Negative ones are left for your use.
typedef int32_t warpmill_status;

// A row-major matrix in a buffer.
typedef struct warpmill_matrix {
  // Its elements, from the first.
  const struct warpmill_buffer *buffer;
  // The number of rows.
  size_t rows;
  // The number of columns.
  size_t cols;
  // The distance between the starts of two rows; 0 means `cols`.
  size_t ld;
} warpmill_matrix;

// The function applied to a layer's or a product's outputs.
typedef uint32_t warpmill_activation;

// How the factors of a `float` product are rounded on a card with tensor cores.
typedef uint32_t warpmill_precision;

// Whose kernel computes a matrix product.
typedef uint32_t warpmill_engine;

// What a product does besides multiplying. All zeros, like a null pointer, is nothing more.
typedef struct warpmill_product_options {
  // Whether `a` is stored transposed.
  bool transpose_a;
  // Whether `b` is stored transposed. `warpmill_gemv` ignores this and the last two fields.
  bool transpose_b;
  // A value for each column of the output, or null.
  const struct warpmill_buffer *bias;
  // The function applied last.
  warpmill_activation activation;
  // How the factors are rounded.
  warpmill_precision precision;
  // Whose kernel to use.
  warpmill_engine engine;
} warpmill_product_options;

// The type of a buffer's elements. The arithmetic takes the first two.
typedef uint32_t warpmill_dtype;

// The settings of a multiresolution hash grid.
typedef struct warpmill_hash_grid {
  // The number of grids, from coarse to fine.
  size_t levels;
  // The numbers that each level gives a point.
  size_t features;
  // The most entries in a level, a power of two.
  size_t table_size;
  // The cells along an axis in the coarsest level.
  size_t base_resolution;
  // The factor on that from one level to the next.
  float growth;
  // Whether to interpolate with smoothstep, and not linearly.
  bool smoothstep;
} warpmill_hash_grid;

// How a dense layer's first weights are drawn. Its bias starts at zero.
typedef uint32_t warpmill_init;

// Fills in the features, targets and weights of the `count` rows whose numbers are in `rows`, one
// row after another. `weights` is null unless the data set is weighted.
//
// It is called on the thread that trains, and must not use the network or the trainer. Any status
// but `WARPMILL_OK` ends the training, which returns it.
typedef warpmill_status (*warpmill_loader)(const uint32_t *rows,
                                           size_t count,
                                           float *features,
                                           void *targets,
                                           float *weights,
                                           void *user);

// Makes the calls to capture. Any status but `WARPMILL_OK` abandons the capture, which returns it.
typedef warpmill_status (*warpmill_capture_callback)(void *user);

// What is computed from each row or column.
typedef uint32_t warpmill_reduction;

// What a reduction of a matrix has a result for.
typedef uint32_t warpmill_axis;

// A function of two elements.
typedef uint32_t warpmill_arithmetic;

// One fully connected layer.
typedef struct warpmill_layer {
  // The numbers that it writes for each row.
  size_t outputs;
  // The function applied to them.
  warpmill_activation activation;
  // The probability that training zeroes one of them.
  float dropout;
} warpmill_layer;

// What training minimizes.
typedef uint32_t warpmill_loss;

// What an optimizer updates and keeps a state for: either a network, or a buffer of your own.
typedef struct warpmill_trainable {
  // A network, or null.
  struct warpmill_mlp *mlp;
  // A whole `WARPMILL_F32` buffer, not a slice or a view; or null.
  const struct warpmill_buffer *values;
  // The gradient of `values`, equally long. Only a step reads it.
  const struct warpmill_buffer *gradient;
} warpmill_trainable;

// Sums over rows, each by its weight.
typedef struct warpmill_totals {
  // The sum of the rows' losses.
  double loss;
  // The rows that were classified correctly.
  double hits;
} warpmill_totals;

// `warpmill_totals`, and what they are divided by.
typedef struct warpmill_weighted_totals {
  // The sum of the rows' losses, each by its row's weight and its class's.
  double loss;
  // The rows that were classified correctly, each by its weight.
  double hits;
  // The rows, each by its weight and its class's. The mean loss is `loss / weight`.
  double weight;
  // The rows, each by its weight. The accuracy is `hits / rows`.
  double rows;
} warpmill_weighted_totals;

// How one epoch went. A figure that does not apply is NaN.
typedef struct warpmill_epoch {
  // The epoch's number, from 1.
  size_t number;
  // The mean loss over the training rows.
  double loss;
  // The share of them that was classified correctly.
  double accuracy;
  // The mean loss over the validation set.
  double validation_loss;
  // The share of it that was classified correctly.
  double validation_accuracy;
  // Seconds since training began.
  double elapsed;
} warpmill_epoch;

// Called after each epoch. It returns whether to go on, and must not use the network or the trainer.
typedef bool (*warpmill_epoch_callback)(const struct warpmill_epoch *epoch, void *user);

// The settings of `warpmill_mlp_fit`. Zero is the default of each but `batch` and `epochs`.
//
// This struct will never grow. A `warpmill_trainer` has these settings and all later ones.
typedef struct warpmill_fit_options {
  // What to minimize.
  warpmill_loss loss;
  // The rows in a step.
  size_t batch;
  // The most epochs to run.
  size_t epochs;
  // Seeds the order of the rows and the dropout.
  uint64_t seed;
  // Whether to take the rows in turn instead of shuffling them.
  bool in_order;
  // The largest norm that the gradients may have, or 0 for any.
  double clip_norm;
  // Stops after this many epochs with no new lowest loss, and keeps the best weights; or 0.
  size_t patience;
  // Rows to score after each epoch, or null.
  const struct warpmill_dataset *validation;
  // Called after each epoch unless null. It returns whether to go on, and must not use the network.
  bool (*on_epoch)(const struct warpmill_epoch *epoch, void *user);
  // Passed to `on_epoch`.
  void *user;
} warpmill_fit_options;

// `x`.
#define WARPMILL_IDENTITY 0

// `max(x, 0)`.
#define WARPMILL_RELU 1

// `x` above zero, `0.01 x` below.
#define WARPMILL_LEAKY_RELU 2

// The exact form of GELU.
#define WARPMILL_GELU 3

// `x * sigmoid(x)`.
#define WARPMILL_SILU 4

// The hyperbolic tangent.
#define WARPMILL_TANH 5

// `1 / (1 + e^-x)`.
#define WARPMILL_SIGMOID 6

// `1.0507 x` above zero, `1.7581 (e^x - 1)` below.
#define WARPMILL_SELU 7

// `x * tanh(softplus(x))`.
#define WARPMILL_MISH 8

// `ln(1 + e^x)`, and `x` above 20.
#define WARPMILL_SOFTPLUS 9

// `sin x`.
#define WARPMILL_SINE 10

// Softmax cross-entropy of logits against a `WARPMILL_U32` class a row.
#define WARPMILL_CROSS_ENTROPY 0

// Binary cross-entropy of each logit against a target between 0 and 1.
#define WARPMILL_BINARY_CROSS_ENTROPY 1

// The mean squared error.
#define WARPMILL_MSE 2

// Half the squared error up to an error of 1, and linear beyond.
#define WARPMILL_HUBER 3

// Not at all.
#define WARPMILL_PRECISION_F32 0

// To 10 fraction bits.
#define WARPMILL_PRECISION_TF32 1

// To 7 fraction bits.
#define WARPMILL_PRECISION_BF16 2

// Whichever suits the shape and the device.
#define WARPMILL_ENGINE_AUTOMATIC 0

// warpmill's own.
#define WARPMILL_ENGINE_WARPMILL 1

// cuBLAS, which must be installed.
#define WARPMILL_ENGINE_CUBLAS 2

// `float`.
#define WARPMILL_F32 1

// `double`.
#define WARPMILL_F64 2

// `uint32_t`, for classes.
#define WARPMILL_U32 3

// `uint64_t`, for indices.
#define WARPMILL_U64 4

// Normal, with variance `1 / inputs`.
#define WARPMILL_INIT_LECUN 0

// Normal, with variance `2 / inputs`.
#define WARPMILL_INIT_HE 1

// Uniform within `sqrt(6 / (inputs + outputs))` of zero.
#define WARPMILL_INIT_XAVIER 2

// Zeros, for a last layer or the end of a residual branch.
#define WARPMILL_INIT_ZEROS 3

// SIREN's, for `WARPMILL_SINE`. It alone reads a `frequency`, which is usually 30.
#define WARPMILL_INIT_SIREN 4

// Each row, which is NumPy's `axis=1`.
#define WARPMILL_PER_ROW 1

// Each column, which is NumPy's `axis=0`.
#define WARPMILL_PER_COLUMN 0

// The sum, which is zero if there are no elements. For the others that is an error.
#define WARPMILL_SUM 0

// The mean.
#define WARPMILL_MEAN 1

// The smallest element, or NaN if there is one.
#define WARPMILL_MIN 2

// The largest element, or NaN if there is one.
#define WARPMILL_MAX 3

// The position of the first NaN or first largest element, as a `WARPMILL_U64`.
#define WARPMILL_ARGMAX 4

// `a + b`.
#define WARPMILL_ADD 0

// `a - b`.
#define WARPMILL_SUB 1

// `a * b`.
#define WARPMILL_MUL 2

// `a / b`.
#define WARPMILL_DIV 3

// It worked.
#define WARPMILL_OK 0

// A null pointer, or an argument that is out of range or of the wrong type.
#define WARPMILL_INVALID 1

// Sizes that do not fit together, or an output that overlaps an input.
#define WARPMILL_SHAPE 2

// An operand is on another device than the stream.
#define WARPMILL_WRONG_DEVICE 3

// An allocation was refused. The device stays usable.
#define WARPMILL_OUT_OF_MEMORY 4

// A device, driver or library is not there.
#define WARPMILL_UNAVAILABLE 5

// The CUDA driver or one of NVIDIA's libraries failed.
#define WARPMILL_DRIVER 6

// Training produced NaN or infinity.
#define WARPMILL_DIVERGED 7

// A file could not be read or written, or does not hold what it should.
#define WARPMILL_FILE 8

// A bug in warpmill.
#define WARPMILL_INTERNAL 9

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// `c = activation(alpha * op(a) * op(b) + beta * c + bias)`. With `beta` 0, `c` is never read.
warpmill_status warpmill_gemm(const struct warpmill_stream *stream,
                              double alpha,
                              struct warpmill_matrix a,
                              struct warpmill_matrix b,
                              double beta,
                              struct warpmill_matrix c,
                              const struct warpmill_product_options *options);

// `count` products as in `warpmill_gemm`, which a card computes in one launch. `a`, `b` and `c` are
// the first one's matrices, and each stride is the elements from one product's matrix to the next
// one's. A factor's may be 0. The outputs lie one after another, or side by side.
warpmill_status warpmill_gemm_batched(const struct warpmill_stream *stream,
                                      size_t count,
                                      double alpha,
                                      struct warpmill_matrix a,
                                      size_t a_stride,
                                      struct warpmill_matrix b,
                                      size_t b_stride,
                                      double beta,
                                      struct warpmill_matrix c,
                                      size_t c_stride,
                                      const struct warpmill_product_options *options);

// `y = activation(alpha * op(a) * x + beta * y + bias)`. With `beta` 0, `y` is never read.
warpmill_status warpmill_gemv(const struct warpmill_stream *stream,
                              double alpha,
                              struct warpmill_matrix a,
                              const struct warpmill_buffer *x,
                              double beta,
                              const struct warpmill_buffer *y,
                              const struct warpmill_product_options *options);

// Each row of `out` is the softmax of that row of `x`. `out` may be `x`.
warpmill_status warpmill_softmax(const struct warpmill_stream *stream,
                                 struct warpmill_matrix x,
                                 struct warpmill_matrix out);

// `out` is the transpose of `x`. If it is square, `out` may be `x`.
warpmill_status warpmill_transpose(const struct warpmill_stream *stream,
                                   struct warpmill_matrix x,
                                   struct warpmill_matrix out);

// A new buffer of `len` zeros on the stream's device.
warpmill_status warpmill_buffer_zeros(const struct warpmill_stream *stream,
                                      warpmill_dtype dtype,
                                      size_t len,
                                      struct warpmill_buffer **out);

// A new buffer with a copy of `len` elements of host memory.
warpmill_status warpmill_buffer_upload(const struct warpmill_stream *stream,
                                       warpmill_dtype dtype,
                                       const void *values,
                                       size_t len,
                                       struct warpmill_buffer **out);

// Wraps your memory on the stream's device, with no copy. It must outlive the buffer, its slices,
// and the graphs and data sets that use them. You order your own uses of it with the buffer's
// work, say by sharing a stream.
warpmill_status warpmill_buffer_from_raw(const struct warpmill_stream *stream,
                                         warpmill_dtype dtype,
                                         void *data,
                                         size_t len,
                                         struct warpmill_buffer **out);

// A handle on `len` of a buffer's elements, from `offset`. It keeps the memory alive.
warpmill_status warpmill_buffer_slice(const struct warpmill_buffer *buffer,
                                      size_t offset,
                                      size_t len,
                                      struct warpmill_buffer **out);

// The number of elements; 0 for null.
size_t warpmill_buffer_len(const struct warpmill_buffer *buffer);

// The type of the elements; 0 for null.
warpmill_dtype warpmill_buffer_dtype(const struct warpmill_buffer *buffer);

// The address of the first element on the buffer's device. Queued work may still be running.
// The memory then counts as lent: see `warpmill_buffer_free`.
void *warpmill_buffer_data(const struct warpmill_buffer *buffer);

// Copies `len` elements of host memory into a buffer of that length.
warpmill_status warpmill_buffer_write(const struct warpmill_stream *stream,
                                      const void *values,
                                      size_t len,
                                      const struct warpmill_buffer *to);

// Waits for the work on a buffer of `len` elements, and copies them to host memory.
warpmill_status warpmill_buffer_read(const struct warpmill_stream *stream,
                                     const struct warpmill_buffer *from,
                                     void *values,
                                     size_t len);

// Copies between two buffers of one type and length. One may be on another device.
warpmill_status warpmill_buffer_copy(const struct warpmill_stream *stream,
                                     const struct warpmill_buffer *from,
                                     const struct warpmill_buffer *to);

// Frees the handle. With the last one on a card's memory, that is cached for later buffers with
// no wait. Memory that is yours, or was lent to you, is waited for instead.
void warpmill_buffer_free(struct warpmill_buffer *buffer);

// Starts to describe a network that reads rows of `inputs` numbers.
warpmill_status warpmill_builder_new(size_t inputs, struct warpmill_builder **out);

// Adds an encoding that passes on `columns` of the input's columns as they are. Encodings come
// before all other nodes, which read their outputs side by side.
warpmill_status warpmill_builder_encode_identity(struct warpmill_builder *builder,
                                                 size_t first_column,
                                                 size_t columns);

// Adds an encoding that gives each column a sine and a cosine at each of `frequencies` octaves.
warpmill_status warpmill_builder_encode_frequency(struct warpmill_builder *builder,
                                                  size_t first_column,
                                                  size_t columns,
                                                  size_t frequencies);

// Adds a hash grid over the unit cube, whose coordinates are 1 to 4 columns.
warpmill_status warpmill_builder_encode_hash_grid(struct warpmill_builder *builder,
                                                  size_t first_column,
                                                  size_t columns,
                                                  struct warpmill_hash_grid grid);

// Adds a table of `entries` rows of `features` numbers, for a column of ids from 0 to `entries - 1`.
warpmill_status warpmill_builder_encode_embedding(struct warpmill_builder *builder,
                                                  size_t column,
                                                  size_t entries,
                                                  size_t features);

// Adds a fully connected layer with a bias.
warpmill_status warpmill_builder_dense(struct warpmill_builder *builder,
                                       size_t outputs,
                                       warpmill_activation activation);

// Adds a LayerNorm over each row. The usual `epsilon` is 1e-5.
warpmill_status warpmill_builder_layer_norm(struct warpmill_builder *builder, float epsilon);

// Adds a learned factor on each column, which starts at 1.
warpmill_status warpmill_builder_scale(struct warpmill_builder *builder);

// Begins a residual branch. Branches can nest.
warpmill_status warpmill_builder_begin_residual(struct warpmill_builder *builder);

// Ends the branch that began last, with a node that adds the branch's input to its output.
warpmill_status warpmill_builder_end_residual(struct warpmill_builder *builder);

// Sets the function applied to the outputs of the node just added.
warpmill_status warpmill_builder_activation(struct warpmill_builder *builder,
                                            warpmill_activation activation);

// While training, zeroes each output of the node just added with `probability`.
warpmill_status warpmill_builder_dropout(struct warpmill_builder *builder, float probability);

// Takes the bias from the dense layer just added.
warpmill_status warpmill_builder_without_bias(struct warpmill_builder *builder);

// Chooses the first weights of the dense layer just added.
warpmill_status warpmill_builder_layer_init(struct warpmill_builder *builder,
                                            warpmill_init init,
                                            float frequency);

// Chooses the first weights of all other dense layers. They are `WARPMILL_INIT_LECUN` otherwise.
warpmill_status warpmill_builder_init(struct warpmill_builder *builder,
                                      warpmill_init init,
                                      float frequency);

// Seeds the first weights, which are the same on every device, and the dropout of your own loop.
warpmill_status warpmill_builder_seed(struct warpmill_builder *builder, uint64_t seed);

// Makes the network on the stream's device. The builder can make more.
warpmill_status warpmill_builder_build(const struct warpmill_stream *stream,
                                       const struct warpmill_builder *builder,
                                       struct warpmill_mlp **out);

// Frees the builder.
void warpmill_builder_free(struct warpmill_builder *builder);

// `rows` rows of `width` features, each with a class counted from 0.
warpmill_status warpmill_dataset_classes(size_t rows,
                                         const float *features,
                                         size_t width,
                                         const uint32_t *classes,
                                         struct warpmill_dataset **out);

// `rows` rows of `width` features, each with `target_width` numbers to predict.
warpmill_status warpmill_dataset_values(size_t rows,
                                        const float *features,
                                        size_t width,
                                        const float *targets,
                                        size_t target_width,
                                        struct warpmill_dataset **out);

// Rows of `width` features that are on the stream's device, and stay there with no copy: do not
// write them during training. `targets` has a `WARPMILL_U32` class for each row, or equally many
// `WARPMILL_F32` numbers, and is copied.
warpmill_status warpmill_dataset_from_buffers(const struct warpmill_stream *stream,
                                              const struct warpmill_buffer *features,
                                              size_t width,
                                              const struct warpmill_buffer *targets,
                                              struct warpmill_dataset **out);

// `rows` rows of `width` features, which `load` makes or reads a batch at a time. Each has one
// `WARPMILL_U32` class or `target_width` `WARPMILL_F32` numbers, and a weight if `weighted`.
// `user` must outlive the data set, and any trainer that validates on it.
warpmill_status warpmill_dataset_from_loader(size_t rows,
                                             size_t width,
                                             warpmill_dtype target_dtype,
                                             size_t target_width,
                                             bool weighted,
                                             warpmill_loader load,
                                             void *user,
                                             struct warpmill_dataset **out);

// Gives each of the `rows` rows a weight, which is finite and not negative. One of 2 counts as that
// row twice. A trainer that has the data set for validation keeps it as it was.
warpmill_status warpmill_dataset_set_weights(struct warpmill_dataset *dataset,
                                             const float *weights,
                                             size_t rows);

// Frees the data set.
void warpmill_dataset_free(struct warpmill_dataset *dataset);

// The CPU with `threads` threads; with 0, one for each core that the process may use.
warpmill_status warpmill_device_cpu(size_t threads, struct warpmill_device **out);

// The CUDA card numbered `ordinal`.
warpmill_status warpmill_device_cuda(size_t ordinal, struct warpmill_device **out);

// The fastest CUDA card, or the CPU if there is none.
warpmill_status warpmill_device_best(struct warpmill_device **out);

// A simulated card such as "gtx1080" or "h100", for testing without a GPU.
warpmill_status warpmill_device_simulated(const char *card, struct warpmill_device **out);

// The number of CUDA cards: 0 where there is no driver.
size_t warpmill_device_cuda_count(void);

// The device's name, valid for as long as the handle is. Empty for null.
const char *warpmill_device_name(const struct warpmill_device *device);

// The bytes of a card's memory that freed buffers have left for later ones; 0 for the CPU or null.
size_t warpmill_device_cached_memory(const struct warpmill_device *device);

// Waits for the work on that memory, and gives it back to the driver for other libraries to use.
warpmill_status warpmill_device_release_cached_memory(const struct warpmill_device *device);

// Frees the handle. What was made from it stays usable.
void warpmill_device_free(struct warpmill_device *device);

// Takes over a contiguous, writable tensor on the stream's device, with no copy. Its deleter is
// called once the buffer is freed. After a failure the tensor is still yours.
warpmill_status warpmill_buffer_from_dlpack(const struct warpmill_stream *stream,
                                            struct DLManagedTensorVersioned *tensor,
                                            struct warpmill_buffer **out);

// The same for a tensor from before DLPack 1.0.
warpmill_status warpmill_buffer_from_dlpack_legacy(const struct warpmill_stream *stream,
                                                   struct DLManagedTensor *tensor,
                                                   struct warpmill_buffer **out);

// Waits for the work on the buffer, and lends its memory as a row-major tensor with `axes` axes.
// The memory stays until both the buffer is freed and the tensor's deleter is called.
warpmill_status warpmill_buffer_to_dlpack(const struct warpmill_buffer *buffer,
                                          const size_t *shape,
                                          size_t axes,
                                          struct DLManagedTensorVersioned **out);

// The same for a program from before DLPack 1.0.
warpmill_status warpmill_buffer_to_dlpack_legacy(const struct warpmill_buffer *buffer,
                                                 const size_t *shape,
                                                 size_t axes,
                                                 struct DLManagedTensor **out);

// Calls `work` with `user`, and collects what this thread gives the stream without running it.
//
// Waiting, and copies to or from the host or another device, are errors meanwhile. New buffers are
// made at once, and not again by a replay.
warpmill_status warpmill_stream_capture(const struct warpmill_stream *stream,
                                        warpmill_capture_callback work,
                                        void *user,
                                        struct warpmill_graph **out);

// Runs a graph that this stream captured. That counts as using the handles of its calls.
warpmill_status warpmill_stream_replay(const struct warpmill_stream *stream,
                                       const struct warpmill_graph *graph);

// Frees the graph.
void warpmill_graph_free(struct warpmill_graph *graph);

// `out` has an element for each row or each column of `x`: its `reduction`.
warpmill_status warpmill_reduce_axis(const struct warpmill_stream *stream,
                                     warpmill_reduction reduction,
                                     warpmill_axis axis,
                                     struct warpmill_matrix x,
                                     const struct warpmill_buffer *out);

// `out = a + b`, or another `arithmetic`. An input of one row is repeated down `out`, and one of
// one column across it. `out` may be `a`.
warpmill_status warpmill_broadcast(const struct warpmill_stream *stream,
                                   warpmill_arithmetic arithmetic,
                                   struct warpmill_matrix a,
                                   struct warpmill_matrix b,
                                   struct warpmill_matrix out);

// `out` is `a` where `condition` is not zero, and `b` where it is. All have one element type, and
// the inputs are repeated as in `warpmill_broadcast`.
warpmill_status warpmill_select(const struct warpmill_stream *stream,
                                struct warpmill_matrix condition,
                                struct warpmill_matrix a,
                                struct warpmill_matrix b,
                                struct warpmill_matrix out);

// Row `r` of `out` becomes row `indices[r]` of `table`. Indices are `WARPMILL_U32` or
// `WARPMILL_U64`.
//
// One that is out of range is `WARPMILL_INVALID`. On the CPU this call returns it, and writes
// nothing. On a card that row of `out` becomes NaN, and the stream's next
// `warpmill_stream_synchronize` or `warpmill_buffer_read` returns it, once.
warpmill_status warpmill_gather_rows(const struct warpmill_stream *stream,
                                     struct warpmill_matrix table,
                                     const struct warpmill_buffer *indices,
                                     struct warpmill_matrix out);

// Adds row `r` of `x` to row `indices[r]` of `table`, in the order of `x`, so with the same bits on
// every device. If an index is out of range, `table` is left as it was, and the status comes as
// that of `warpmill_gather_rows` does.
warpmill_status warpmill_scatter_add_rows(const struct warpmill_stream *stream,
                                          struct warpmill_matrix x,
                                          const struct warpmill_buffer *indices,
                                          struct warpmill_matrix table);

// A network of `count` layers on the stream's device, with LeCun-normal weights from `seed`.
// A `warpmill_builder` has other kinds of node.
warpmill_status warpmill_mlp_new(const struct warpmill_stream *stream,
                                 size_t inputs,
                                 const struct warpmill_layer *layers,
                                 size_t count,
                                 uint64_t seed,
                                 struct warpmill_mlp **out);

// Reads a safetensors file onto the stream's device. See `warpmill_mlp_has_preprocessing` before
// you give it raw features.
warpmill_status warpmill_mlp_load(const struct warpmill_stream *stream,
                                  const char *path,
                                  struct warpmill_mlp **out);

// Whether the network came from a file that has preprocessing, as those of `warpmill train` do;
// false for null. It then takes scaled and encoded features and gives scaled outputs, and nothing
// here converts them: give raw rows to `warpmill predict`, or to the `Predictor` of the Rust crate
// `warpmill-data`. `warpmill_mlp_save` keeps the preprocessing.
bool warpmill_mlp_has_preprocessing(const struct warpmill_mlp *mlp);

// The same network, weights and settings on the stream's device, which may be another one.
warpmill_status warpmill_mlp_clone(const struct warpmill_stream *stream,
                                   const struct warpmill_mlp *mlp,
                                   struct warpmill_mlp **out);

// Writes a safetensors file. `torch.nn.Sequential` can load one of only dense layers as it is.
warpmill_status warpmill_mlp_save(const struct warpmill_stream *stream,
                                  const struct warpmill_mlp *mlp,
                                  const char *path);

// The number of dense layers; 0 for null.
size_t warpmill_mlp_layers(const struct warpmill_mlp *mlp);

// The numbers in a row after `layers` dense layers: the inputs for 0, the outputs for all.
// 0 beyond.
size_t warpmill_mlp_width(const struct warpmill_mlp *mlp, size_t layers);

// Sets how the factors of the network's products are rounded.
warpmill_status warpmill_mlp_set_precision(struct warpmill_mlp *mlp, warpmill_precision precision);

// Computes `output` with no dropout.
warpmill_status warpmill_mlp_predict(const struct warpmill_stream *stream,
                                     struct warpmill_mlp *mlp,
                                     const struct warpmill_buffer *input,
                                     const struct warpmill_buffer *output);

// Computes `output` as training does, and keeps what `warpmill_mlp_backward` needs.
warpmill_status warpmill_mlp_forward(const struct warpmill_stream *stream,
                                     struct warpmill_mlp *mlp,
                                     const struct warpmill_buffer *input,
                                     const struct warpmill_buffer *output);

// Replaces every parameter's gradient, given the loss's gradient with respect to the last forward
// pass's output. It is an error if the weights have changed in between.
warpmill_status warpmill_mlp_backward(const struct warpmill_stream *stream,
                                      struct warpmill_mlp *mlp,
                                      const struct warpmill_buffer *output_gradient);

// Like `warpmill_mlp_backward`, and also writes the loss's gradient with respect to the input.
warpmill_status warpmill_mlp_backward_to_input(const struct warpmill_stream *stream,
                                               struct warpmill_mlp *mlp,
                                               const struct warpmill_buffer *output_gradient,
                                               const struct warpmill_buffer *input_gradient);

// Like `warpmill_mlp_backward`, but adds to the parameters' gradients. Start a sum with that, or
// with `warpmill_mlp_clear_gradients`. Unless `input_gradient` is null, it is overwritten.
warpmill_status warpmill_mlp_accumulate(const struct warpmill_stream *stream,
                                        struct warpmill_mlp *mlp,
                                        const struct warpmill_buffer *output_gradient,
                                        const struct warpmill_buffer *input_gradient);

// Copies a dense layer's `weights` weights, a row for each output, and its `biases` biases to the
// host. For a layer with no bias, `biases` is 0 and `bias` may be null.
warpmill_status warpmill_mlp_read_layer(const struct warpmill_stream *stream,
                                        const struct warpmill_mlp *mlp,
                                        size_t layer,
                                        float *weight,
                                        size_t weights,
                                        float *bias,
                                        size_t biases);

// Replaces a dense layer's parameters, given as `warpmill_mlp_read_layer` gives them.
warpmill_status warpmill_mlp_write_layer(const struct warpmill_stream *stream,
                                         struct warpmill_mlp *mlp,
                                         size_t layer,
                                         const float *weight,
                                         size_t weights,
                                         const float *bias,
                                         size_t biases);

// Frees the network.
void warpmill_mlp_free(struct warpmill_mlp *mlp);

// `loss` as it is by default.
warpmill_status warpmill_objective_new(warpmill_loss loss, struct warpmill_objective **out);

// Sets a weight for each of `classes` classes: for cross-entropy, or for binary cross-entropy of
// one output, which has two. Accuracy does not take them into account.
warpmill_status warpmill_objective_set_class_weights(struct warpmill_objective *objective,
                                                     const float *weights,
                                                     size_t classes);

// For either cross-entropy, spreads this share of each target evenly over the classes.
warpmill_status warpmill_objective_set_label_smoothing(struct warpmill_objective *objective,
                                                       float share);

// Sets the error at which Huber's loss turns from squared to linear; 1 by default.
warpmill_status warpmill_objective_set_huber_delta(struct warpmill_objective *objective,
                                                   float delta);

// Frees the objective.
void warpmill_objective_free(struct warpmill_objective *objective);

// Stochastic gradient descent.
warpmill_status warpmill_optimizer_sgd(double rate,
                                       double momentum,
                                       bool nesterov,
                                       double weight_decay,
                                       struct warpmill_optimizer **out);

// Adam. The usual settings are 0.001, 0.9, 0.999, 1e-8 and 0.
warpmill_status warpmill_optimizer_adam(double rate,
                                        double beta1,
                                        double beta2,
                                        double epsilon,
                                        double weight_decay,
                                        struct warpmill_optimizer **out);

// AdamW, whose usual weight decay is 0.01.
warpmill_status warpmill_optimizer_adamw(double rate,
                                         double beta1,
                                         double beta2,
                                         double epsilon,
                                         double weight_decay,
                                         struct warpmill_optimizer **out);

// An optimizer with the same settings and a copy of every state. It waits for queued steps.
warpmill_status warpmill_optimizer_clone(const struct warpmill_optimizer *optimizer,
                                         struct warpmill_optimizer **out);

// The learning rate; NaN for null.
double warpmill_optimizer_learning_rate(const struct warpmill_optimizer *optimizer);

// Changes the learning rate for the steps to come, replayed ones included.
warpmill_status warpmill_optimizer_set_learning_rate(struct warpmill_optimizer *optimizer,
                                                     double rate);

// Sets the largest norm that a step's gradients may have, or 0 for any. Graphs that exist stay as
// they are, and a trainer's own limit comes first.
warpmill_status warpmill_optimizer_set_clip_norm(struct warpmill_optimizer *optimizer,
                                                 double max_norm);

// Frees the optimizer.
void warpmill_optimizer_free(struct warpmill_optimizer *optimizer);

// Waits for the steps that are queued, and gives the state that the next would start from.
warpmill_status warpmill_optimizer_read_state(const struct warpmill_stream *stream,
                                              struct warpmill_optimizer *optimizer,
                                              struct warpmill_trainable of,
                                              struct warpmill_optimizer_state **out);

// Replaces a state with one of the same rule and shapes. Graphs of steps go on from there too.
warpmill_status warpmill_optimizer_write_state(const struct warpmill_stream *stream,
                                               struct warpmill_optimizer *optimizer,
                                               struct warpmill_trainable of,
                                               const struct warpmill_optimizer_state *state);

// The steps that had been taken; 0 for null.
uint64_t warpmill_optimizer_state_steps(const struct warpmill_optimizer_state *state);

// Writes a safetensors file that holds the state exactly.
warpmill_status warpmill_optimizer_state_save(const struct warpmill_optimizer_state *state,
                                              const char *path);

// Reads such a file.
warpmill_status warpmill_optimizer_state_load(const char *path,
                                              struct warpmill_optimizer_state **out);

// Frees the state.
void warpmill_optimizer_state_free(struct warpmill_optimizer_state *state);

// The number of tensors that the network learns; 0 for null.
size_t warpmill_mlp_parameters(const struct warpmill_mlp *mlp);

// A parameter's name, such as "0.weight", valid until the network is freed. Null beyond the last.
const char *warpmill_mlp_parameter_name(const struct warpmill_mlp *mlp, size_t index);

// Points `shape` at a parameter's `axes` lengths, valid until the network is freed. They are
// PyTorch's: outputs by inputs for a dense layer's weight.
warpmill_status warpmill_mlp_parameter_shape(const struct warpmill_mlp *mlp,
                                             const char *name,
                                             const size_t **shape,
                                             size_t *axes);

// Copies a parameter of `len` elements to the host, laid out as PyTorch has it.
warpmill_status warpmill_mlp_read_parameter(const struct warpmill_stream *stream,
                                            const struct warpmill_mlp *mlp,
                                            const char *name,
                                            float *values,
                                            size_t len);

// Likewise the gradient that a backward pass stored for it. A frozen parameter's is zero.
warpmill_status warpmill_mlp_read_parameter_gradient(const struct warpmill_stream *stream,
                                                     const struct warpmill_mlp *mlp,
                                                     const char *name,
                                                     float *values,
                                                     size_t len);

// Replaces a parameter, given as `warpmill_mlp_read_parameter` gives it.
warpmill_status warpmill_mlp_write_parameter(const struct warpmill_stream *stream,
                                             struct warpmill_mlp *mlp,
                                             const char *name,
                                             const float *values,
                                             size_t len);

// Sets whether a parameter stays as it is, whether weight decay applies to it, and what its
// learning rate is multiplied by: false, true and 1 at first. Files do not keep these, and graphs
// that exist stay as they are.
warpmill_status warpmill_mlp_set_parameter_settings(struct warpmill_mlp *mlp,
                                                    const char *name,
                                                    bool frozen,
                                                    bool weight_decay,
                                                    float rate_factor);

// Reads those settings.
warpmill_status warpmill_mlp_parameter_settings(const struct warpmill_mlp *mlp,
                                                const char *name,
                                                bool *frozen,
                                                bool *weight_decay,
                                                float *rate_factor);

// Sets whether updates of the encoding's table called `name` skip the values whose gradient is
// zero, so that a fused step costs the same however large the table is.
warpmill_status warpmill_mlp_set_parameter_sparse(struct warpmill_mlp *mlp,
                                                  const char *name,
                                                  bool sparse);

// The number of the network's views: one for each node that has parameters. 0 for null.
size_t warpmill_mlp_views(const struct warpmill_mlp *mlp);

// A buffer over a node's parameters where they lie on the device. It keeps that memory alive, and
// using it counts as using the network.
//
// It holds the weight and the bias in the device's own order, padded with zeros, so it suits
// elementwise operations and norms. Equal networks on one device lay theirs out alike. If you write
// to it, the padding must stay finite.
warpmill_status warpmill_mlp_parameter_view(const struct warpmill_mlp *mlp,
                                            size_t index,
                                            struct warpmill_buffer **out);

// Likewise their gradient, whose padding must stay zero. There is none before the first backward
// pass or `warpmill_mlp_clear_gradients`, nor for a node that is wholly frozen. Freezing or
// unfreezing one of the node's parameters gives it a new gradient: take a new view then.
warpmill_status warpmill_mlp_gradient_view(const struct warpmill_mlp *mlp,
                                           size_t index,
                                           struct warpmill_buffer **out);

// Makes every gradient zero, for `warpmill_mlp_accumulate` to add to.
warpmill_status warpmill_mlp_clear_gradients(const struct warpmill_stream *stream,
                                             struct warpmill_mlp *mlp);

// Gives `to` the parameters of `from`, another equal network on its device, without the host.
warpmill_status warpmill_mlp_copy_from(const struct warpmill_stream *stream,
                                       const struct warpmill_mlp *from,
                                       struct warpmill_mlp *to);

// Likewise, but moves each parameter only a `fraction` of the way, as a target network does.
warpmill_status warpmill_mlp_blend_from(const struct warpmill_stream *stream,
                                        float fraction,
                                        const struct warpmill_mlp *from,
                                        struct warpmill_mlp *to);

// A scorer with nothing added yet.
warpmill_status warpmill_scorer_new(warpmill_loss loss, struct warpmill_scorer **out);

// The same for a loss with settings.
warpmill_status warpmill_scorer_with_objective(const struct warpmill_objective *objective,
                                               struct warpmill_scorer **out);

// Adds each row's loss and hit to the totals. Unless `gradient` is null, it receives the gradient
// of the batch's mean loss with respect to `outputs`.
warpmill_status warpmill_scorer_add(const struct warpmill_stream *stream,
                                    struct warpmill_scorer *scorer,
                                    struct warpmill_matrix outputs,
                                    const struct warpmill_buffer *targets,
                                    const struct warpmill_buffer *gradient);

// The same, with a weight for each row unless `weights` is null. One of 2 counts as that row twice.
//
// The host does not see them. If one is negative or not finite, the batch's gradient is zero, and
// taking the totals is an error that names the row.
warpmill_status warpmill_scorer_add_weighted(const struct warpmill_stream *stream,
                                             struct warpmill_scorer *scorer,
                                             struct warpmill_matrix outputs,
                                             const struct warpmill_buffer *targets,
                                             const struct warpmill_buffer *weights,
                                             const struct warpmill_buffer *gradient);

// Waits for the totals, and starts again from zero.
warpmill_status warpmill_scorer_take(const struct warpmill_stream *stream,
                                     struct warpmill_scorer *scorer,
                                     struct warpmill_totals *out);

// The same, with the sums of the weights.
warpmill_status warpmill_scorer_take_weighted(const struct warpmill_stream *stream,
                                              struct warpmill_scorer *scorer,
                                              struct warpmill_weighted_totals *out);

// Frees the scorer.
void warpmill_scorer_free(struct warpmill_scorer *scorer);

// The message of this thread's last failed call, valid until its next one. Empty if none failed.
const char *warpmill_last_error(void);

// The library's version, such as "0.1.0".
const char *warpmill_version(void);

// Updates the network from its stored gradients, such as those of `warpmill_mlp_backward`.
warpmill_status warpmill_optimizer_step(const struct warpmill_stream *stream,
                                        struct warpmill_optimizer *optimizer,
                                        struct warpmill_mlp *mlp);

// Updates `count` different networks and buffers in one step. Clipping goes by the norm of them all.
warpmill_status warpmill_optimizer_step_all(const struct warpmill_stream *stream,
                                            struct warpmill_optimizer *optimizer,
                                            const struct warpmill_trainable *all,
                                            size_t count);

// One fused step on a batch that is on the device: forward, loss, backward and update. The scorer
// has the objective, and adds the batch's loss to its totals. `targets` and `weights`, which may be
// null, are as for `warpmill_scorer_add_weighted`. Gradients are stored only if they are clipped.
warpmill_status warpmill_optimizer_train_step(const struct warpmill_stream *stream,
                                              struct warpmill_optimizer *optimizer,
                                              struct warpmill_mlp *mlp,
                                              struct warpmill_scorer *scorer,
                                              const struct warpmill_buffer *features,
                                              const struct warpmill_buffer *targets,
                                              const struct warpmill_buffer *weights);

// `warpmill_optimizer_train_step` on `rows` of the given rows, drawn at random on the device, with
// replacement. `seed` and the optimizer's count of steps decide which.
warpmill_status warpmill_optimizer_train_step_sampled(const struct warpmill_stream *stream,
                                                      struct warpmill_optimizer *optimizer,
                                                      struct warpmill_mlp *mlp,
                                                      struct warpmill_scorer *scorer,
                                                      const struct warpmill_buffer *features,
                                                      const struct warpmill_buffer *targets,
                                                      const struct warpmill_buffer *weights,
                                                      size_t rows,
                                                      uint64_t seed);

// `warpmill_mlp_backward_to_input` and `warpmill_optimizer_step` fused, for a loss of your own.
// `input_gradient` may be null. The parameters' gradients are stored only if they are clipped.
warpmill_status warpmill_optimizer_backward_step(const struct warpmill_stream *stream,
                                                 struct warpmill_optimizer *optimizer,
                                                 struct warpmill_mlp *mlp,
                                                 const struct warpmill_buffer *output_gradient,
                                                 const struct warpmill_buffer *input_gradient);

// A new stream on `device`.
warpmill_status warpmill_stream_new(const struct warpmill_device *device,
                                    struct warpmill_stream **out);

// A stream that queues its work on your `CUstream` or `cudaStream_t`, in that stream's context.
// Both must outlive everything that is made from the result. Null is the default stream.
warpmill_status warpmill_stream_from_raw(const struct warpmill_device *device,
                                         void *raw,
                                         struct warpmill_stream **out);

// The stream's `CUstream`. Null on the CPU.
void *warpmill_stream_raw(const struct warpmill_stream *stream);

// Waits until everything queued on the stream has ended.
warpmill_status warpmill_stream_synchronize(const struct warpmill_stream *stream);

// Waits for the stream's work, and frees the handle.
void warpmill_stream_free(struct warpmill_stream *stream);

// Settings that minimize `loss` for 20 epochs, in shuffled batches of 100.
warpmill_status warpmill_trainer_new(warpmill_loss loss, struct warpmill_trainer **out);

// Replaces the loss with one that has settings. The validation set is scored by it too.
warpmill_status warpmill_trainer_set_objective(struct warpmill_trainer *trainer,
                                               const struct warpmill_objective *objective);

// Sets the rows in a step.
warpmill_status warpmill_trainer_set_batch(struct warpmill_trainer *trainer, size_t batch);

// Sets the most epochs to run.
warpmill_status warpmill_trainer_set_epochs(struct warpmill_trainer *trainer, size_t epochs);

// Seeds the order of the rows and the dropout.
warpmill_status warpmill_trainer_set_seed(struct warpmill_trainer *trainer, uint64_t seed);

// Sets whether each epoch takes the rows in a new order.
warpmill_status warpmill_trainer_set_shuffle(struct warpmill_trainer *trainer, bool shuffle);

// Sets the largest norm that the gradients may have, or 0 for any.
warpmill_status warpmill_trainer_set_clip_norm(struct warpmill_trainer *trainer, double max_norm);

// Stops after this many epochs with no new lowest loss, and keeps the best weights; 0 never does.
warpmill_status warpmill_trainer_set_patience(struct warpmill_trainer *trainer, size_t epochs);

// Sets the rows to score after each epoch, or with null none.
warpmill_status warpmill_trainer_set_validation(struct warpmill_trainer *trainer,
                                                const struct warpmill_dataset *data);

// Sets the function to call with `user` after each epoch, or with null none.
warpmill_status warpmill_trainer_set_on_epoch(struct warpmill_trainer *trainer,
                                              warpmill_epoch_callback on_epoch,
                                              void *user);

// Trains the network with a fresh copy of the optimizer. After a failure it is as it was before.
// Its views, graphs and workspaces go on with the new weights.
warpmill_status warpmill_trainer_fit(const struct warpmill_trainer *trainer,
                                     struct warpmill_mlp *mlp,
                                     const struct warpmill_optimizer *optimizer,
                                     const struct warpmill_dataset *data);

// Frees the trainer.
void warpmill_trainer_free(struct warpmill_trainer *trainer);

// `warpmill_trainer_fit`, with the settings in a struct.
warpmill_status warpmill_mlp_fit(struct warpmill_mlp *mlp,
                                 const struct warpmill_optimizer *optimizer,
                                 const struct warpmill_dataset *data,
                                 const struct warpmill_fit_options *options);

// Sets every element of `out` to `value`.
warpmill_status warpmill_fill(const struct warpmill_stream *stream,
                              double value,
                              const struct warpmill_buffer *out);

// Fills `out` evenly from `low` up to `high`. A seed gives the same numbers on every device.
warpmill_status warpmill_fill_uniform(const struct warpmill_stream *stream,
                                      uint64_t seed,
                                      double low,
                                      double high,
                                      const struct warpmill_buffer *out);

// Fills `out` with normally distributed numbers, as reproducibly.
warpmill_status warpmill_fill_normal(const struct warpmill_stream *stream,
                                     uint64_t seed,
                                     double mean,
                                     double deviation,
                                     const struct warpmill_buffer *out);

// Converts between `float` and `double`.
warpmill_status warpmill_cast(const struct warpmill_stream *stream,
                              const struct warpmill_buffer *x,
                              const struct warpmill_buffer *out);

// `out = a + b`. `out` may be `a`.
warpmill_status warpmill_add(const struct warpmill_stream *stream,
                             const struct warpmill_buffer *a,
                             const struct warpmill_buffer *b,
                             const struct warpmill_buffer *out);

// `out = a - b`. `out` may be `a`.
warpmill_status warpmill_sub(const struct warpmill_stream *stream,
                             const struct warpmill_buffer *a,
                             const struct warpmill_buffer *b,
                             const struct warpmill_buffer *out);

// `out = a * b`. `out` may be `a`.
warpmill_status warpmill_mul(const struct warpmill_stream *stream,
                             const struct warpmill_buffer *a,
                             const struct warpmill_buffer *b,
                             const struct warpmill_buffer *out);

// `out = a / b`. `out` may be `a`.
warpmill_status warpmill_div(const struct warpmill_stream *stream,
                             const struct warpmill_buffer *a,
                             const struct warpmill_buffer *b,
                             const struct warpmill_buffer *out);

// `out = alpha * x`. `out` may be `x`.
warpmill_status warpmill_scale(const struct warpmill_stream *stream,
                               double alpha,
                               const struct warpmill_buffer *x,
                               const struct warpmill_buffer *out);

// `out = alpha * x + y`. `out` may be `y`.
warpmill_status warpmill_axpy(const struct warpmill_stream *stream,
                              double alpha,
                              const struct warpmill_buffer *x,
                              const struct warpmill_buffer *y,
                              const struct warpmill_buffer *out);

// `out = activation(x)`. `out` may be `x`.
warpmill_status warpmill_activate(const struct warpmill_stream *stream,
                                  warpmill_activation activation,
                                  const struct warpmill_buffer *x,
                                  const struct warpmill_buffer *out);

// `out = e^x`. `out` may be `x`.
warpmill_status warpmill_exp(const struct warpmill_stream *stream,
                             const struct warpmill_buffer *x,
                             const struct warpmill_buffer *out);

// `out` is the natural logarithm of `x`. `out` may be `x`.
warpmill_status warpmill_log(const struct warpmill_stream *stream,
                             const struct warpmill_buffer *x,
                             const struct warpmill_buffer *out);

// `out` is the square root of `x`. `out` may be `x`.
warpmill_status warpmill_sqrt(const struct warpmill_stream *stream,
                              const struct warpmill_buffer *x,
                              const struct warpmill_buffer *out);

// `out` is the sine of `x`, in radians. `out` may be `x`.
warpmill_status warpmill_sin(const struct warpmill_stream *stream,
                             const struct warpmill_buffer *x,
                             const struct warpmill_buffer *out);

// `out` is the cosine of `x`, in radians. `out` may be `x`.
warpmill_status warpmill_cos(const struct warpmill_stream *stream,
                             const struct warpmill_buffer *x,
                             const struct warpmill_buffer *out);

// `out` is `x` rounded down to whole numbers. `out` may be `x`.
warpmill_status warpmill_floor(const struct warpmill_stream *stream,
                               const struct warpmill_buffer *x,
                               const struct warpmill_buffer *out);

// `out` is `x` held between `low` and `high`. NaN stays NaN. `out` may be `x`.
warpmill_status warpmill_clamp(const struct warpmill_stream *stream,
                               double low,
                               double high,
                               const struct warpmill_buffer *x,
                               const struct warpmill_buffer *out);

// The one element of `out` is the sum of `x`.
warpmill_status warpmill_sum(const struct warpmill_stream *stream,
                             const struct warpmill_buffer *x,
                             const struct warpmill_buffer *out);

// The one element of `out` is the mean of `x`.
warpmill_status warpmill_mean(const struct warpmill_stream *stream,
                              const struct warpmill_buffer *x,
                              const struct warpmill_buffer *out);

// The one element of `out` is the Euclidean norm of `x`.
warpmill_status warpmill_norm(const struct warpmill_stream *stream,
                              const struct warpmill_buffer *x,
                              const struct warpmill_buffer *out);

// The one element of `out` is the smallest of `x`, or NaN if there is one.
warpmill_status warpmill_min(const struct warpmill_stream *stream,
                             const struct warpmill_buffer *x,
                             const struct warpmill_buffer *out);

// The one element of `out` is the largest of `x`, or NaN if there is one.
warpmill_status warpmill_max(const struct warpmill_stream *stream,
                             const struct warpmill_buffer *x,
                             const struct warpmill_buffer *out);

// The one element of `out` is the sum of `x[i] * y[i]`.
warpmill_status warpmill_dot(const struct warpmill_stream *stream,
                             const struct warpmill_buffer *x,
                             const struct warpmill_buffer *y,
                             const struct warpmill_buffer *out);

// The one `WARPMILL_U64` of `out` is the index of the first NaN or first largest of `x`.
warpmill_status warpmill_argmax(const struct warpmill_stream *stream,
                                const struct warpmill_buffer *x,
                                const struct warpmill_buffer *out);

// Working memory for batches of about `rows`. A larger batch goes through it in parts.
warpmill_status warpmill_workspace_new(const struct warpmill_stream *stream,
                                       const struct warpmill_mlp *mlp,
                                       size_t rows,
                                       struct warpmill_workspace **out);

// Like `warpmill_mlp_predict`, in a workspace of this network's. It allocates no buffer, and any
// number of threads can call it at once, each with a stream and a workspace of its own.
warpmill_status warpmill_mlp_predict_with(const struct warpmill_stream *stream,
                                          const struct warpmill_mlp *mlp,
                                          struct warpmill_workspace *workspace,
                                          const struct warpmill_buffer *input,
                                          const struct warpmill_buffer *output);

// Frees the workspace.
void warpmill_workspace_free(struct warpmill_workspace *workspace);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* WARPMILL_H */
