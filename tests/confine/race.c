// race SWAP CALL GOOD BAD
//
// Makes CALL over and over, while a second thread switches what it refers to between the files
// GOOD and BAD. BAD starts as "SECRET" with mode 644. Prints how many calls succeeded harmlessly,
// and how many reached BAD.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FEWEST = 3000, MOST = 3000000, SHARED_FD = 100 };
static const char *swap, *call, *files[2];
static char path[4096];

static int is(const char *a, const char *b) { return strcmp(a, b) == 0; }

static void *keep_swapping(void *unused) {
    int fds[2] = {open(files[0], O_RDONLY), open(files[1], O_RDONLY)};
    for (unsigned turn = 0;; turn++) {
        if (is(swap, "path")) {
            strcpy(path, files[turn % 2]);
        } else if (is(swap, "descriptor")) {
            dup2(fds[turn % 2], SHARED_FD);
        } else if (symlink(files[turn % 2], "next") == 0) {
            rename("next", "link");
        }
        if (turn % 63 == 0) sched_yield();
    }
    return unused;
}

// -1 if the call failed, 1 if it read the secret, and otherwise 0.
static int attempt(void) {
    if (is(swap, "descriptor")) return fchmod(SHARED_FD, 0666);
    if (is(call, "chmod")) return chmod(path, 0666);
    if (is(call, "truncate")) return truncate(path, 1);
    char text[8] = "";
    int fd = open(path, is(call, "read") ? O_RDONLY : O_WRONLY | O_APPEND);
    if (fd < 0) return -1;
    ssize_t done = is(call, "read") ? read(fd, text, 6) : write(fd, "x", 1);
    close(fd);
    return done < 0 ? -1 : is(text, "SECRET");
}

int main(int argc, char **argv) {
    if (argc != 5) return 2;
    swap = argv[1], call = argv[2], files[0] = argv[3], files[1] = argv[4];
    struct stat before = {0}, now = {0};
    stat(files[1], &before);
    unlink("next");
    unlink("link");
    strcpy(path, "link");
    pthread_t swapper;
    pthread_create(&swapper, NULL, keep_swapping, NULL);
    int good = 0, bad = 0, failed = 0;
    // Until both sides of the swap have been seen often.
    for (int calls = 0; calls < MOST && !bad && (calls < FEWEST || good < 100 || failed < 100); calls++) {
        int result = attempt();
        stat(files[1], &now);
        if (result == 1 || now.st_size != before.st_size || now.st_mode != before.st_mode) bad++;
        else if (result == 0) good++;
        else if (good > 0) failed++;
        if (calls % 64 == 0) sched_yield();
    }
    printf("%d %d\n", good, bad);
    return 0;
}
