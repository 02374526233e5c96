/* The lab's libnvidia-ml. Each call goes to the GPU model, which reads and writes the
 * caller's buffers through this stub and then names the result. See nvml_server.py.
 * The build defines SOCKET_PATH, and FUNCTIONS as a list of FORWARD(name). */
#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { RETURN, READ, WRITE, READ_STRING, WAIT };
enum { DRIVER_NOT_LOADED = 9 };

struct call { char name[96]; uint64_t args[5]; };
struct order { uint64_t kind, value, size; };

static __thread int model = -1;
static __thread pid_t owner;

static int connected(void)
{
    struct sockaddr_un address = { AF_UNIX, SOCKET_PATH };

    if (model >= 0 && owner == getpid())
        return 1;
    owner = getpid(); /* A forked child must not share its parent's stream. */
    model = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(model, (struct sockaddr *)&address, sizeof address) == 0)
        return 1;
    close(model);
    model = -1;
    return 0;
}

/* The real call hangs in the kernel, where no signal ends it. So does a read from FUSE. */
static void wait_on(size_t length)
{
    char path[256] = "";
    int file;

    recv(model, path, length, MSG_WAITALL);
    file = open(path, O_RDONLY | O_CLOEXEC);
    read(file, path, 1);
    close(file);
    send(model, "", 1, MSG_NOSIGNAL);
}

static int forward(const struct call *call)
{
    struct order order;

    if (!connected())
        return DRIVER_NOT_LOADED;
    send(model, call, sizeof *call, MSG_NOSIGNAL);
    while (recv(model, &order, sizeof order, MSG_WAITALL) == sizeof order) {
        char *memory = (char *)order.value;

        if (order.kind == RETURN)
            return order.value;
        if (order.kind == WAIT)
            wait_on(order.size);
        else if (order.kind == WRITE)
            recv(model, memory, order.size, MSG_WAITALL);
        else
            send(model, memory, order.kind == READ ? order.size : strlen(memory) + 1, MSG_NOSIGNAL);
    }
    return DRIVER_NOT_LOADED;
}

/* NVML takes only integers and pointers, which 64-bit ABIs pass in registers. */
#define FORWARD(name) \
    int name(uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e) \
    { return forward(&(struct call){ #name, { a, b, c, d, e } }); }

FUNCTIONS

const char *nvmlErrorString(int code)
{
    return code == 19 ? "In use by another client" : code == 23 ? "Insufficient Resources" : "Error";
}
