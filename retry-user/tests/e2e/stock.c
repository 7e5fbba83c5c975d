/* MODE: one way in which a retry loop can go right or wrong. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static long failures;

__attribute__((noipa)) int reserve_stock(long item) { return item == 7 && failures-- > 0 ? -5 : 0; }

__attribute__((noipa)) char *find_shelf(long item) { return item % 2 || failures-- > 0 ? NULL : "shelf"; }

static void dial(int attempts, int closes) {
    struct sockaddr_in peer = {.sin_family = AF_INET, .sin_port = htons(8080), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    while (attempts--) {
        int descriptor = socket(AF_INET, SOCK_STREAM, 0);
        if (connect(descriptor, (void *)&peer, sizeof peer) == 0 || closes) close(descriptor);
        if (attempts) usleep(30000);
    }
}

int main(int count, char **arguments) {
    const char *mode = arguments[1];
    failures = count > 2 ? atol(arguments[2]) : 3;
    if (!strcmp(mode, "patient"))
        while (reserve_stock(7) < 0) usleep(30000);
    if (!strcmp(mode, "tight"))
        while (reserve_stock(7) < 0) continue;
    if (!strcmp(mode, "shelves")) {
        while (!find_shelf(2)) usleep(30000);
        for (long item = 3; item < 200; item++) find_shelf(item);
    }
    if (!strcmp(mode, "leaks") || !strcmp(mode, "closes")) dial(12, !strcmp(mode, "closes"));
    if (!strcmp(mode, "crashes")) {
        dial((int)failures, 1);
        abort();
    }
    return 0;
}
