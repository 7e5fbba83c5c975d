// Polls ten times a second, and reconnects with no wait once its peer has gone.
#include <arpa/inet.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

enum { POLLS = 30, MOST_RETRIES = 1000000 };

static bool poll_peer(void) {
    static const char request[] = "GET /status HTTP/1.1\r\nHost: stock\r\n\r\n";
    struct sockaddr_in peer = {.sin_family = AF_INET, .sin_port = htons(9000), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    char reply[256];
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    bool is_answered = connect(fd, (struct sockaddr *)&peer, sizeof peer) == 0 &&
                       write(fd, request, sizeof request - 1) > 0 && read(fd, reply, sizeof reply) > 0;
    close(fd);
    return is_answered;
}

int main(void) {
    int retries = 0;
    for (int poll = 0; poll < POLLS; poll++) {
        while (!poll_peer() && retries < MOST_RETRIES)
            retries++;
        usleep(100000);
    }
    printf("%d %d\n", POLLS + retries, retries);
    return 0;
}
