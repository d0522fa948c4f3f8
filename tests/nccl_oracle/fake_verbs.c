/* A stand-in libibverbs.so.1 that answers from the tree under $FAKE_VERBS_ROOT.
 * It is enough for NCCL to list devices and set up queue pairs, and moves no data. */
#include <arpa/inet.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#undef ibv_query_port
#undef ibv_reg_mr

#define NEW(type) ((struct type *)calloc(1, sizeof(struct type)))
#define MOST_DEVICES 64
#define MOST_PORTS 2

struct context {
    int last_gid[MOST_PORTS + 1];
    char extended[4096]; /* the inline functions of verbs.h look below the context */
    struct ibv_context verbs;
};
#define OURS(c) ((struct context *)((char *)(c) - offsetof(struct context, verbs)))

/* First line of a device attribute; empty if it is missing. */
static const char *attr(struct ibv_context *c, const char *format, int port, int index) {
    static __thread char text[128];
    char name[128], path[1024];
    snprintf(name, sizeof name, format, port, index);
    snprintf(path, sizeof path, "%s/sys/class/infiniband/%s/%s", getenv("FAKE_VERBS_ROOT"), c->device->name, name);
    FILE *f = fopen(path, "r");
    if (!f || !fgets(text, sizeof text, f)) text[0] = 0;
    if (f) fclose(f);
    text[strcspn(text, "\n")] = 0;
    return text;
}

/* The file "listed" has a line for each device, in the library's order: its name, and its uverbs node. */
struct ibv_device **ibv_get_device_list(int *count) {
    char path[1024];
    snprintf(path, sizeof path, "%s/listed", getenv("FAKE_VERBS_ROOT"));
    FILE *f = fopen(path, "r");
    struct ibv_device **list = calloc(MOST_DEVICES + 1, sizeof *list), next = {0};
    for (*count = 0; *count < MOST_DEVICES && fscanf(f, "%63s %63s", next.name, next.dev_name) == 2; ++*count)
        *(list[*count] = NEW(ibv_device)) = next;
    fclose(f);
    return list;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad) { return 0; }

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    char path[1024];
    snprintf(path, sizeof path, "%s/dev/infiniband/%s", getenv("FAKE_VERBS_ROOT"), device->dev_name);
    if (access(path, F_OK)) return NULL;
    struct context *c = NEW(context);
    memset(c->last_gid, -1, sizeof c->last_gid);
    c->verbs.device = device;
    c->verbs.ops.post_recv = post_recv;
    return &c->verbs;
}

int ibv_query_device(struct ibv_context *c, struct ibv_device_attr *a) {
    *a = (struct ibv_device_attr){.max_qp = 65536};
    while (*attr(c, "ports/%d/state", a->phys_port_cnt + 1, 0)) a->phys_port_cnt++;
    a->sys_image_guid = strtoull(attr(c, "sys_image_guid", 0, 0), NULL, 16);
    return 0;
}

int ibv_query_port(struct ibv_context *c, uint8_t port, struct _compat_ibv_port_attr *out) {
    struct ibv_port_attr *a = (void *)out;
    memset(a, 0, offsetof(struct ibv_port_attr, port_cap_flags2));
    a->state = atoi(attr(c, "ports/%d/state", port, 0));
    char layer = *attr(c, "ports/%d/link_layer", port, 0);
    a->link_layer = layer == 'E' ? IBV_LINK_LAYER_ETHERNET : layer == 'I' ? IBV_LINK_LAYER_INFINIBAND : 0;
    a->max_mtu = a->active_mtu = IBV_MTU_4096;
    a->active_width = 2;  /* 4X */
    a->active_speed = 64; /* HDR */
    a->pkey_tbl_len = 1;
    while (*attr(c, "ports/%d/gids/%d", port, a->gid_tbl_len)) a->gid_tbl_len++;
    return 0;
}

int ibv_query_gid(struct ibv_context *c, uint8_t port, int index, union ibv_gid *gid) {
    OURS(c)->last_gid[port] = index;
    if (inet_pton(AF_INET6, attr(c, "ports/%d/gids/%d", port, index), gid) == 1) return 0;
    errno = EINVAL;
    return -1;
}

/* The answer, in the same words for every release. Within an InfiniBand subnet a path has no GID,
 * so the one that NCCL read last stands in: that is the one it tells its peer. */
int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *a, int mask) {
    struct ibv_ah_attr *path = &a->ah_attr;
    if (mask & IBV_QP_AV)
        printf("PICK %s:%d %d\n", qp->context->device->name, path->port_num,
               path->is_global ? path->grh.sgid_index : OURS(qp->context)->last_gid[path->port_num]);
    return 0;
}

/* The rest only has to look alive. */
#define MAKE(type, ctx) struct type *it = NEW(type); it->context = ctx; return it
struct ibv_pd *ibv_alloc_pd(struct ibv_context *c) { MAKE(ibv_pd, c); }
struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *at, size_t size, int access) { MAKE(ibv_mr, pd->context); }
struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *a) { MAKE(ibv_qp, pd->context); }
struct ibv_cq *ibv_create_cq(struct ibv_context *c, int size, void *user, struct ibv_comp_channel *channel,
                             int vector) { MAKE(ibv_cq, c); }
const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }
int ibv_get_async_event(struct ibv_context *c, struct ibv_async_event *e) { for (;;) pause(); }
#define STUB(name) int stub_##name(void) __asm__("ibv_" #name); int stub_##name(void) { return 0; }
STUB(fork_init) STUB(free_device_list) STUB(close_device) STUB(ack_async_event) STUB(event_type_str)
STUB(query_qp) STUB(query_pkey) STUB(dealloc_pd) STUB(dereg_mr) STUB(destroy_cq) STUB(destroy_qp)
STUB(create_ah) STUB(destroy_ah) STUB(create_srq) STUB(destroy_srq)
