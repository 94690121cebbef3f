/* The message that carries any operation: what the daemon runs, and what it refuses. */
#include "tests/support/daemon.h"
#include "tests/support/raw.h"

#include <fcntl.h>
#include <sys/mman.h>

#define ARGUMENT(name, CASE, value)                                                                \
    (&(Wire__Argument){MESSAGE(argument), protocol_bytes(name), WIRE__ARGUMENT__VALUE_##CASE,      \
                       value})
#define X ARGUMENT("x", TENSOR, .tensor = &p.x)
#define W ARGUMENT("w", TENSOR, .tensor = &p.w)
#define Y ARGUMENT("y", TENSOR, .tensor = &p.y)
#define CALL(op, ...) call(protocol_bytes(op), (Wire__Argument *[]){__VA_ARGS__, NULL})

static struct memory_target target;
static struct product p;
static struct operands {
    uint16_t x[64], w[64], y[64];
} *operands;

static const Wire__Reply *call(ProtobufCBinaryData op, Wire__Argument **arguments) {
    Wire__Call message = {MESSAGE(call), op, .arguments = arguments};
    while (arguments[message.n_arguments])
        message.n_arguments++;
    Wire__Job *job = &(Wire__Job){MESSAGE(job), .op_case = WIRE__JOB__OP_CALL, .call = &message};
    Wire__Submit submit = {MESSAGE(submit), 1, &job};
    return raw_call(&p.raw, REQUEST(SUBMIT, submit, &submit), -1);
}

static void assert_done(const Wire__Reply *reply) {
    if (reply->body_case == WIRE__REPLY__BODY_ERROR)
        fail_test("%s", reply->error->text);
}

static struct operands first_operands(void) {
    struct operands first;
    random_fill(&(struct random){1}, &first, BSK_F16, sizeof first / sizeof(uint16_t), 1);
    return first;
}

/* Returns what a job has made of them, and puts them back. */
static struct operands take_result(void) {
    struct operands result = *operands;
    *operands = first_operands();
    return result;
}

TEST(a_call_gives_the_same_bits_as_the_released_message) {
    p.gemm.has_alpha = p.gemm.has_beta = p.gemm.has_activation = true;
    p.gemm.alpha = 0.75F;
    p.gemm.beta = -2;
    p.gemm.activation = WIRE__ACTIVATION__SILU;
    assert_done(product_run(&p));
    struct operands released = take_result();
    assert_memory_not_equal(released.y, operands->y, sizeof released.y);

    assert_done(CALL("gemm", ARGUMENT("activation", CHOICE, .choice = BSK_SILU), Y, X,
                     ARGUMENT("beta", NUMBER, .number = -2), W,
                     ARGUMENT("alpha", NUMBER, .number = 0.75F)));
    assert_memory_equal(take_result().y, released.y, sizeof released.y);
}

TEST(alpha_left_out_is_0_in_a_call_and_1_in_the_released_message) {
    assert_done(product_run(&p));
    struct operands released = take_result();
    assert_done(CALL("gemm", X, W, Y, ARGUMENT("alpha", NUMBER, .number = 1)));
    assert_memory_equal(take_result().y, released.y, sizeof released.y);

    assert_done(CALL("gemm", X, W, Y));
    struct operands zeros = take_result();
    for (size_t i = 0; i < COUNT_OF(zeros.y); i++)
        assert_int_equal(zeros.y[i] & 0x7FFF, 0);
}

TEST(unknown_operations) {
    assert_error(CALL("fft", X, Y), BSK_UNSUPPORTED, "knows no operation \"fft\"");
    assert_error(CALL("gem", X, W, Y), BSK_UNSUPPORTED, "knows no operation \"gem\"");
    assert_error(CALL("", X, W, Y), BSK_UNSUPPORTED, "knows no operation \"\"");
    assert_error(call((ProtobufCBinaryData){5, (uint8_t *)"gemm"}, (Wire__Argument *[]){NULL}),
                 BSK_UNSUPPORTED, "knows no operation");
    /* A client sends a composite as the jobs that it stands for. */
    assert_error(CALL("gated_gemm", Y), BSK_UNSUPPORTED, "knows no operation \"gated_gemm\"");
}

TEST(unknown_arguments) {
    assert_error(CALL("gemm", X, W, Y, ARGUMENT("gamma", NUMBER, .number = 0)), BSK_UNSUPPORTED,
                 "knows no argument \"gamma\"");
    assert_error(CALL("rms_norm", X, Y, W), BSK_UNSUPPORTED, "knows no argument \"w\"");
    /* Each flag has a name of its own. */
    assert_error(CALL("gemm", X, W, Y, ARGUMENT("flags", FLAG, .flag = true)), BSK_UNSUPPORTED,
                 "knows no argument \"flags\"");
}

TEST(an_argument_twice) {
    Wire__Argument *flag = ARGUMENT("starts_step", FLAG, .flag = false);
    assert_error(CALL("gemm", X, W, Y, X), BSK_PROTOCOL, "x is given twice");
    assert_error(CALL("gemm", flag, X, W, Y, flag), BSK_PROTOCOL, "starts_step is given twice");
}

TEST(values_of_the_wrong_kind) {
    assert_error(CALL("gemm", W, Y, ARGUMENT("x", WEIGHT, .weight = 8)), BSK_PROTOCOL,
                 "x has the wrong kind of value");
    assert_error(CALL("gemm", X, Y, ARGUMENT("weight", TENSOR, .tensor = &p.w)), BSK_PROTOCOL,
                 "weight has the wrong kind of value");
    assert_error(CALL("gemm", X, W, Y, ARGUMENT("alpha", CHOICE, .choice = 1)), BSK_PROTOCOL,
                 "alpha has the wrong kind of value");
    assert_error(CALL("gemm", X, W, Y, ARGUMENT("activation", NUMBER, .number = 1)), BSK_PROTOCOL,
                 "activation has the wrong kind of value");
    assert_error(CALL("gemm", X, W, Y, ARGUMENT("starts_step", CHOICE, .choice = 1)), BSK_PROTOCOL,
                 "starts_step has the wrong kind of value");
    Wire__Argument no_value = {MESSAGE(argument), protocol_bytes("bias")};
    assert_error(CALL("gemm", X, W, Y, &no_value), BSK_PROTOCOL,
                 "bias has the wrong kind of value");
}

TEST(missing_arguments) {
    assert_error(CALL("gemm", W, Y), BSK_INVALID, "x is missing");
    assert_error(CALL("rms_norm", X), BSK_INVALID, "y is missing");
    assert_error(CALL("gemm", X, Y), BSK_INVALID, "weight");
}

TEST(values_out_of_range) {
    assert_error(CALL("gemm", X, W, Y, ARGUMENT("activation", CHOICE, .choice = BSK_SILU + 1)),
                 BSK_UNSUPPORTED, "knows no activation 4");
    assert_error(CALL("gemm", X, W, Y, ARGUMENT("activation", CHOICE, .choice = UINT32_MAX)),
                 BSK_UNSUPPORTED, "knows no activation 4294967295");
    assert_error(CALL("gemm", X, Y, ARGUMENT("weight", WEIGHT, .weight = UINT64_MAX)),
                 BSK_NOT_FOUND, "18446744073709551615");
    assert_error(CALL("rms_norm", X, Y, ARGUMENT("epsilon", NUMBER, .number = -1)), BSK_INVALID,
                 "epsilon is -1");

    Wire__Tensor bad = p.w;
    Wire__Argument *w = ARGUMENT("w", TENSOR, .tensor = &bad);
    bad.offset = sizeof *operands;
    assert_error(CALL("gemm", X, w, Y), BSK_INVALID, "w runs from byte 384");
    bad.dtype = (Wire__Dtype)77;
    assert_error(CALL("gemm", X, w, Y), BSK_UNSUPPORTED, "no dtype 77 in Tensor");
}

static int open_product(void **state) {
    (void)state;
    int fd = raw_memfd(sizeof *operands, F_SEAL_SHRINK);
    operands = mmap(NULL, sizeof *operands, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    assert_ptr_not_equal(operands, MAP_FAILED);
    *operands = first_operands();
    raw_open(&p.raw);
    product_place(&p, raw_add_memfd(&p.raw, fd, sizeof *operands)->created->id, 0);
    return 0;
}

/* No refused call has written anything, and both this connection and others are still served. */
static int close_product(void **state) {
    (void)state;
    struct operands first = first_operands();
    assert_memory_equal(operands, &first, sizeof first);
    assert_done(CALL("gemm", X, W, Y));
    assert_serves(target);
    raw_close(&p.raw);
    return munmap(operands, sizeof *operands);
}

#define WITH_PRODUCT(test) cmocka_unit_test_setup_teardown(test, open_product, close_product)

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        WITH_PRODUCT(a_call_gives_the_same_bits_as_the_released_message),
        WITH_PRODUCT(alpha_left_out_is_0_in_a_call_and_1_in_the_released_message),
        WITH_PRODUCT(unknown_operations),
        WITH_PRODUCT(unknown_arguments),
        WITH_PRODUCT(an_argument_twice),
        WITH_PRODUCT(values_of_the_wrong_kind),
        WITH_PRODUCT(missing_arguments),
        WITH_PRODUCT(values_out_of_range),
    };
    return run_with_daemon(tests, COUNT_OF(tests), "", &target);
}
