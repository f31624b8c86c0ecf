// without WHAT[,WHAT…] ARGV…   runs ARGV on what seems a system that lacks these
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

// Gives `action` to call `number` when its argument `arg` is `value` under `mask`.
static long filter(unsigned number, unsigned arg, unsigned mask, unsigned value, unsigned action, unsigned flags) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args) + 8 * arg),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, mask),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, action),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof code / sizeof *code, code};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    long result = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
    if (result < 0) exit(2);
    return result;
}

static void refuse(unsigned number, unsigned arg, unsigned mask, unsigned value, int error) {
    filter(number, arg, mask, value, SECCOMP_RET_ERRNO | error, 0);
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    for (char *what; (what = strsep(&argv[1], ","));) {
        if (!strcmp(what, "namespaces")) {
            refuse(SYS_clone, 0, CLONE_NEWUSER, CLONE_NEWUSER, EPERM);
            refuse(SYS_unshare, 0, CLONE_NEWUSER, CLONE_NEWUSER, EPERM);
        } else if (!strncmp(what, "docker", 6)) {
            // What Docker's default profile refuses, of the calls that Cordon might make.
            const unsigned calls[] = {SYS_unshare, SYS_setns, SYS_mount, SYS_umount2, SYS_pivot_root,
                SYS_fsopen, SYS_fsconfig, SYS_fsmount, SYS_open_tree, SYS_move_mount, SYS_mount_setattr,
                SYS_fanotify_init, SYS_keyctl, SYS_bpf, SYS_io_uring_setup, SYS_open_by_handle_at};
            for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) refuse(calls[i], 0, 0, 0, EPERM);
            refuse(SYS_clone3, 0, 0, 0, ENOSYS);
            refuse(SYS_clone, 0, CLONE_NEWUSER, CLONE_NEWUSER, EPERM);
            refuse(SYS_clone, 0, CLONE_NEWNS, CLONE_NEWNS, EPERM);
            if (strcmp(what, "docker-with-ptrace")) {
                refuse(SYS_pidfd_getfd, 0, 0, 0, EPERM);
                refuse(SYS_kcmp, 0, 0, 0, EPERM);
            }
        } else if (!strcmp(what, "memory")) {
            refuse(SYS_process_vm_readv, 0, 0, 0, EPERM);
        } else if (!strcmp(what, "openat2")) {
            refuse(SYS_openat2, 0, 0, 0, ENOSYS);
        } else if (!strcmp(what, "own-namespaces")) {
            // Bubblewrap asks for a mount namespace in the same call, and Cordon does not.
            refuse(SYS_clone, 0, CLONE_NEWUSER | CLONE_NEWNS, CLONE_NEWUSER, EPERM);
        } else if (!strcmp(what, "landlock")) {
            refuse(SYS_landlock_create_ruleset, 0, 0, 0, ENOSYS);
        } else if (!strcmp(what, "descriptors")) {
            refuse(SYS_pidfd_getfd, 0, 0, 0, EPERM);
        } else if (!strcmp(what, "killable-wait")) {
            refuse(SYS_seccomp, 1, 1 << 5, 1 << 5, EINVAL);
        } else if (!strcmp(what, "listener")) {
            // A real one, which this process holds while its child runs.
            filter(SYS_acct, 0, 0, 0, SECCOMP_RET_USER_NOTIF, SECCOMP_FILTER_FLAG_NEW_LISTENER);
            int status;
            if (fork() && wait(&status) > 0) return WIFEXITED(status) ? WEXITSTATUS(status) : 2;
        } else if (strcmp(what, "nothing")) {
            return 2;
        }
    }
    execvp(argv[2], argv + 2);
    return 127;
}
