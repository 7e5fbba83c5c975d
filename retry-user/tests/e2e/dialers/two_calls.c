/* Makes two calls on one connection. The first is never retried, and the second up to five times with no wait. */
#include <arpa/inet.h>
#include <string.h>
#include <unistd.h>

static int is_served(int descriptor) {
    char reply[512];
    return read(descriptor, reply, sizeof reply) > 12 && !memcmp(reply, "HTTP/1.1 200", 12);
}

int main(void) {
    const char request[] = "GET / HTTP/1.1\r\n\r\n";
    struct sockaddr_in peer = {.sin_family = AF_INET, .sin_port = htons(8080), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int descriptor = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(descriptor, (struct sockaddr *)&peer, sizeof peer) < 0) return 1;
    if (write(descriptor, request, strlen(request)) < 0 || !is_served(descriptor)) return 1;
    for (int attempt = 0; attempt < 5; attempt++) {
        if (write(descriptor, request, strlen(request)) > 0 && is_served(descriptor)) return 0;
    }
    return 1;
}
