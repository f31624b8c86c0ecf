/* Makes the system calls that its input lists, and prints what each one gave.
 *
 *   calls run BASE < LIST    An empty line ends a sequence. Sequence N runs in a process of its
 *                            own, in BASE/N/1/2/3/4/5/6, so that ".." stays under BASE/N.
 *   calls dump BASE COUNT    Prints the trees that the first COUNT sequences left.
 *
 * A line is a call's name and number, then its arguments:
 *   123  a number       'text  a string, where @ is the sequence's folder and \xx is a byte
 *   [1,2  some longs    &text  a socket address      socket  a new socket      buffer  room
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#define ROOM 16384
/* The lists set only times before this one. A later time is the clock's, and differs by run. */
#define RECENT 1500000000

static char *base, home[4096];

static void require(int holds, const char *what) {
    if (!holds) perror(what), exit(2);
}

static void decode(const char *text, char *out) {
    for (; *text; text++) {
        if (*text == '@') out = stpcpy(out, home);
        else if (*text == '\\') sscanf(text + 1, "%2hhx", out++), text += 2;
        else *out++ = *text;
    }
    *out = 0;
}

static void print_bytes(const char *bytes, long length) {
    long skip = strlen(base);
    putchar(' ');
    if (length >= skip && !memcmp(bytes, base, skip)) bytes += skip, length -= skip;
    for (long n = 0; n < length; n++) {
        unsigned char byte = bytes[n];
        printf(byte > ' ' && byte < 127 ? "%c" : "\\%02x", byte);
    }
}

static void print_time(struct timespec time) {
    if (time.tv_sec < RECENT) printf(" %ld.%ld", time.tv_sec, time.tv_nsec);
    else printf(" now");
}

static void print_status(struct stat *file) {
    printf(" mode=%o links=%ld", file->st_mode, (long)file->st_nlink);
    if (S_ISREG(file->st_mode)) printf(" size=%ld", file->st_size), print_time(file->st_atim);
    print_time(file->st_mtim);
}

static int leads_to(const char *link, const char *part) {
    char path[ROOM] = "";
    return readlink(link, path, sizeof path - 1) > 0 && strstr(path, part);
}

static void report_open(int fd) {
    struct stat file;
    char link[32];
    sprintf(link, "/proc/self/fd/%d", fd);
    if (!leads_to(link, home)) return (void)close(fd);
    require(!fstat(fd, &file), "fstat");
    /* The two known differences. The broker reopens the file that it has judged, so O_NOFOLLOW is
     * obeyed but not remembered. A removed file may live on under a link that undo keeps. */
    printf(" flags=%o cloexec=%d", fcntl(fd, F_GETFL) & ~O_NOFOLLOW, fcntl(fd, F_GETFD));
    if (leads_to(link, " (deleted)")) file.st_nlink = 0;
    print_status(&file);
}

static int is_fifo(int dir, long path) {
    struct stat file;
    return path > 4096 && !fstatat(dir, (char *)path, &file, 0) && S_ISFIFO(file.st_mode);
}

static void call(char *line) {
    static long room[6][ROOM / sizeof(long)];
    char *name = strsep(&line, " "), *buffer = NULL;
    long number = atol(strsep(&line, " ")), arg[6] = {0};
    int sock = -1;
    for (int n = 0; line; n++) {
        char *word = strsep(&line, " ");
        arg[n] = (long)memset(room[n], 0, ROOM);
        if (*word == '\'') {
            decode(word + 1, (char *)room[n]);
        } else if (*word == '&') {
            struct sockaddr_un *address = (void *)room[n];
            address->sun_family = AF_UNIX;
            decode(word + 1, (char *)room[n] + sizeof address->sun_family);
        } else if (*word == '[') {
            for (long *next = room[n]; *word;) *next++ = strtol(word + 1, &word, 0);
        } else if (!strcmp(word, "socket")) {
            arg[n] = sock = socket(AF_UNIX, SOCK_STREAM, 0);
        } else if (!strcmp(word, "buffer")) {
            buffer = (char *)room[n];
        } else {
            arg[n] = strtol(word, NULL, 0);
        }
    }
    /* Nobody would open a FIFO's other end. */
    if (!strcmp(name, "open") && is_fifo(AT_FDCWD, arg[0])) arg[1] |= O_NONBLOCK;
    if (!strcmp(name, "openat") && is_fifo(arg[0], arg[1])) arg[2] |= O_NONBLOCK;
    if (!strcmp(name, "creat") && is_fifo(AT_FDCWD, arg[0])) return (void)puts("fifo");

    long result = syscall(number, arg[0], arg[1], arg[2], arg[3], arg[4], arg[5]);
    if (result < 0) printf("%s", strerrorname_np(errno));
    else if (buffer && strstr(name, "stat")) printf("0"), print_status((void *)buffer);
    else if (buffer) printf("0"), print_bytes(buffer, result);
    else printf("%ld", result);
    if (result >= 0 && (strstr(name, "open") || !strcmp(name, "creat"))) report_open(result);
    if (strstr(name, "chdir") && !leads_to("/proc/self/cwd", home) && chdir(home)) printf(" lost");
    if (sock >= 0) close(sock);
    putchar('\n');
}

static void enter(int sequence) {
    char *end = home + sprintf(home, "%s/%d", base, sequence);
    for (int depth = 1;; depth++) {
        require(!access(home, F_OK) || !mkdir(home, 0755), home);
        if (depth == 7) break;
        end += sprintf(end, "/%d", depth);
    }
    require(!chdir(home), home);
}

static void run(void) {
    char *list = NULL, *end;
    size_t size;
    require(getdelim(&list, &size, 0, stdin) > 0, "input");
    for (int sequence = 0; (end = strstr(list, "\n\n")); sequence++, list = end + 2) {
        int status;
        *end = 0;
        if (!fork()) {
            enter(sequence);
            while (list) call(strsep(&list, "\n"));
            puts("end");
            fflush(stdout);
            _exit(0);
        }
        require(wait(&status) > 0 && status == 0, "sequence");
    }
}

static void dump(const char *name, int depth) {
    static char text[ROOM], value[ROOM];
    struct stat file;
    require(!lstat(name, &file), name);
    printf("%d", depth), print_bytes(name, strlen(name)), print_status(&file);
    if (S_ISLNK(file.st_mode)) print_bytes(text, readlink(name, text, ROOM));
    if (S_ISREG(file.st_mode) || S_ISDIR(file.st_mode)) {
        require((file.st_mode & 0500) == 0500 || !chmod(name, file.st_mode | 0500), name);
        long length = listxattr(name, text, ROOM);
        for (char *key = text; key < text + length; key += strlen(key) + 1)
            printf(" %s", key), print_bytes(value, getxattr(name, key, value, ROOM));
    }
    if (S_ISREG(file.st_mode)) {
        int fd = open(name, O_RDONLY | O_NOATIME);
        print_bytes(text, read(fd, text, 64));
        require(!close(fd), name);
    }
    putchar('\n');
    if (!S_ISDIR(file.st_mode)) return;
    struct dirent **entries;
    int count = scandir(name, &entries, NULL, alphasort);
    require(count >= 0 && !chdir(name), name);
    for (int n = 0; n < count; free(entries[n++]))
        if (strcmp(entries[n]->d_name, ".") && strcmp(entries[n]->d_name, ".."))
            dump(entries[n]->d_name, depth + 1);
    require(!chdir(".."), name);
}

int main(int argc, char **argv) {
    base = argv[2];
    closefrom(3);
    umask(022);
    signal(SIGPIPE, SIG_IGN);
    if (!strcmp(argv[1], "run")) return run(), 0;
    require(!chdir(base), base);
    for (int sequence = 0; sequence < atoi(argv[3]); sequence++) {
        sprintf(home, "%d", sequence);
        dump(home, 0);
        puts("end");
    }
}
