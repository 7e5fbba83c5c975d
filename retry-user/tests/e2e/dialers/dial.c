/* Tries port 8080 three times with no wait, and is gone before anyone can look at it.
 * Given the name of a part of the program, that part meets the refusal in its own way. */
#include <arpa/inet.h>
#include <string.h>
#include <unistd.h>

static __attribute__((noipa)) int dial(void) {
    struct sockaddr_in peer = {.sin_family = AF_INET, .sin_port = htons(8080), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int descriptor = socket(AF_INET, SOCK_STREAM, 0);
    int result = connect(descriptor, (struct sockaddr *)&peer, sizeof peer);
    close(descriptor);
    return result;
}

static void persist(int attempts) {
    while (dial() < 0 && --attempts > 0) usleep(30000);
}

static __attribute__((noipa)) int open_connection(void) {
    struct sockaddr_in peer = {.sin_family = AF_INET, .sin_port = htons(8080), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int descriptor = socket(AF_INET, SOCK_STREAM, 0);
    return connect(descriptor, (struct sockaddr *)&peer, sizeof peer) < 0 ? -1 : descriptor;
}

static int ask(void) {
    char request[] = "GET / HTTP/1.1\r\n\r\n", reply[512];
    for (int attempt = 0, descriptor = open_connection(); attempt < 3; attempt++) {
        if (write(descriptor, request, strlen(request)) < 0 || read(descriptor, reply, sizeof reply) <= 0) return 1;
    }
    return 0;
}

int main(int count, char **arguments) {
    const char *part = count > 1 ? arguments[1] : "";
    if (!strcmp(part, "orders")) {
        persist(3);
    } else if (!strcmp(part, "stock")) {
        for (int attempt = 0; attempt < 3 && dial() < 0; attempt++) usleep(20000);
    } else if (!strcmp(part, "prices")) {
        for (int attempt = 0; attempt < 4 && dial() < 0; attempt++) usleep(25000);
    } else if (!strcmp(part, "mail")) {
        if (dial() < 0) return 0;
        sleep(1);
    } else if (!strcmp(part, "ask")) {
        return ask();
    } else {
        for (int attempt = 0; attempt < 3; attempt++) dial();
    }
    return 0;
}
