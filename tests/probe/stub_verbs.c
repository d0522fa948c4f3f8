/* A libibverbs whose devices open, which no real one does without a driver. STUB_VERBS=hang or crash breaks it. */
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#undef ibv_query_port

static struct ibv_device devices[] = {{.name = "mlx5_2"}, {.name = "mlx5_1"}, {.name = "mlx5_0"}};
static struct ibv_device *list[] = {devices, devices + 1, devices + 2, NULL};

struct ibv_device **ibv_get_device_list(int *count) {
    *count = 3;
    return list;
}

const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    const char *fault = getenv("STUB_VERBS");
    while (fault && !strcmp(fault, "hang")) pause();
    if (fault) abort();
    errno = EACCES;
    return device == devices + 1 ? NULL : calloc(1, sizeof(struct ibv_context));
}

int ibv_close_device(struct ibv_context *context) { return 0; }

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *out) {
    *(struct ibv_port_attr *)out = (struct ibv_port_attr){.max_mtu = IBV_MTU_4096, .active_mtu = IBV_MTU_1024};
    return port == 1 ? 0 : EINVAL;
}
