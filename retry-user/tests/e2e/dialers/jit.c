/* Calls connect through code that it has made itself and named in a perf map, as a JIT does. x86-64 only. */
#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef int (*Connect)(int, const struct sockaddr *, socklen_t);
typedef int (*Made)(int, const struct sockaddr *, socklen_t, Connect);

int main(void) {
    /* push rbp; mov rbp, rsp; call rcx; pop rbp; ret */
    const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd1, 0x5d, 0xc3};
    void *made = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(made, code, sizeof code);
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    if (!map) return 1;
    fprintf(map, "%lx %zx JS:*pay /srv/pay.js:12:3\n", (unsigned long)made, sizeof code);
    fclose(map);
    struct sockaddr_in peer = {.sin_family = AF_INET, .sin_port = htons(8080), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    for (int attempt = 0; attempt < 3; attempt++) {
        int descriptor = socket(AF_INET, SOCK_STREAM, 0);
        ((Made)made)(descriptor, (struct sockaddr *)&peer, sizeof peer, connect);
        close(descriptor);
    }
    return puts(path) < 0;
}
