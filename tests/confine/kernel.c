// kernel try CALL             makes one call, and prints "ok" or the error's name
// kernel without WHAT ARGV…   runs ARGV on what seems a kernel that lacks WHAT
// kernel abi N ARGV…          runs ARGV on what seems a kernel with Landlock ABI N
#define _GNU_SOURCE
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

static int is(const char *a, const char *b) { return strcmp(a, b) == 0; }

// Gives `action` to call `number` when its argument `arg` has `bits`.
static long filter(unsigned number, unsigned arg, unsigned bits, unsigned action, unsigned flags) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args) + 8 * arg),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, bits),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, bits, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, action),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof code / sizeof *code, code};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
}

static long try(const char *call) {
    long zeros[16] = {0};
    if (is(call, "io_uring")) return syscall(SYS_io_uring_setup, 1, zeros);
    if (is(call, "openat2")) return syscall(SYS_openat2, AT_FDCWD, ".", zeros, 24);
    if (is(call, "clone3")) return syscall(SYS_clone3, NULL, 0);
    if (is(call, "unlisted")) return syscall(SYS_fanotify_mark, -1, 0, 0, 0, NULL);
    if (is(call, "keyctl")) return syscall(SYS_keyctl, -1);
    if (is(call, "unshare-user")) return unshare(CLONE_NEWUSER);
    if (is(call, "open_tree")) return syscall(SYS_open_tree, AT_FDCWD, ".", 0);
    if (is(call, "listener")) return filter(SYS_openat, 0, 0, SECCOMP_RET_ALLOW, SECCOMP_FILTER_FLAG_NEW_LISTENER);
    if (is(call, "trace-init")) return ptrace(PTRACE_SEIZE, 1, 0, 0);
    if (is(call, "clone-user")) {
        long child = syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, 0, 0, 0, 0);
        if (child == 0) _exit(0);
        return child;
    }
    if (is(call, "trace-child")) {
        pid_t child = fork();
        if (child == 0) for (;;) pause();
        long result = ptrace(PTRACE_SEIZE, child, 0, 0);
        kill(child, SIGKILL);
        return result;
    }
#ifdef __x86_64__
    if (is(call, "i386")) {
        int result = 20; // getpid
        __asm__ volatile("int $0x80" : "+a"(result) : : "r8", "r9", "r10", "r11", "memory");
        errno = -result;
        return result;
    }
#endif
    exit(2);
}

// Traces ARGV and all its descendants, only to answer their questions for Landlock's version.
static int with_abi(long abi, char **argv) {
    pid_t first = fork();
    if (first == 0) {
        ptrace(PTRACE_TRACEME, 0, 0, 0);
        raise(SIGSTOP);
        filter(SYS_landlock_create_ruleset, 2, 1, SECCOMP_RET_TRACE, 0);
        execvp(argv[0], argv);
        _exit(127);
    }
    int status;
    waitpid(first, &status, 0);
    ptrace(PTRACE_SETOPTIONS, first, 0, PTRACE_O_TRACESECCOMP | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACEEXEC);
    ptrace(PTRACE_CONT, first, 0, 0);
    for (pid_t pid; (pid = waitpid(-1, &status, __WALL)) > 0;) {
        if (!WIFSTOPPED(status)) {
            if (pid == first) return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
            continue;
        }
        if (status >> 16 == PTRACE_EVENT_SECCOMP) {
#ifdef __x86_64__
            ptrace(PTRACE_POKEUSER, pid, offsetof(struct user_regs_struct, orig_rax), -1L);
            ptrace(PTRACE_POKEUSER, pid, offsetof(struct user_regs_struct, rax), abi);
#else
            int none = -1;
            struct user_regs_struct registers;
            struct iovec number = {&none, sizeof none}, all = {&registers, sizeof registers};
            ptrace(PTRACE_SETREGSET, pid, NT_ARM_SYSTEM_CALL, &number);
            ptrace(PTRACE_GETREGSET, pid, NT_PRSTATUS, &all);
            registers.regs[0] = abi;
            ptrace(PTRACE_SETREGSET, pid, NT_PRSTATUS, &all);
#endif
        }
        int is_ours = status >> 16 || WSTOPSIG(status) == SIGSTOP;
        ptrace(PTRACE_CONT, pid, 0, is_ours ? 0 : WSTOPSIG(status));
    }
    return 2;
}

int main(int argc, char **argv) {
    if (argc == 3 && is(argv[1], "try")) {
        puts(try(argv[2]) < 0 ? strerrorname_np(errno) : "ok");
        return 0;
    }
    if (argc < 4) return 2;
    if (is(argv[1], "abi")) return with_abi(atol(argv[2]), argv + 3);
    const char *what = argv[2];
    if (is(what, "namespaces")) filter(SYS_clone, 0, CLONE_NEWUSER, SECCOMP_RET_ERRNO | EPERM, 0);
    if (is(what, "landlock")) filter(SYS_landlock_create_ruleset, 0, 0, SECCOMP_RET_ERRNO | ENOSYS, 0);
    if (is(what, "inspection")) filter(SYS_process_vm_readv, 0, 0, SECCOMP_RET_ERRNO | EPERM, 0);
    if (is(what, "listener")) filter(SYS_seccomp, 1, SECCOMP_FILTER_FLAG_NEW_LISTENER, SECCOMP_RET_ERRNO | EBUSY, 0);
    execvp(argv[3], argv + 3);
    return 127;
}
