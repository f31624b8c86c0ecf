//! The calls that are compared, as lines for `calls.c`, and the tree that they start from.

use libc::*;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::Union;

/// An access list that gives everyone everything. As a default list, it overrides the umask.
const OPEN_ACL: &str =
    r"'\02\00\00\00\01\00\07\00\ff\ff\ff\ff\04\00\07\00\ff\ff\ff\ff\20\00\07\00\ff\ff\ff\ff 28";

/// Makes one of each sort of file.
pub fn tree() -> Vec<String> {
    let (create, fifo) = (O_CREAT | O_WRONLY, S_IFIFO | 0o644);
    let mut lines = Vec::new();
    for dir in ["dir", "dir/sub", "empty", "readonly", "closed", "acl"] {
        lines.push(format!("mkdirat CWD '{dir} 0755"));
    }
    for file in ["file", "dir/file", "readonly/file", "closed/file", "fixed"] {
        lines.push(format!("openat CWD '{file} {create} 0644"));
        lines.extend([format!("write 3 '{file} 4"), "close 3".to_owned()]);
    }
    for (link, target) in [
        ("to-file", "file"),
        ("to-dir", "dir"),
        ("to-link", "@/to-file"),
        ("dangling", "dir/absent"),
        ("dangling-slash", "absent/"),
        ("loop", "loop"),
        ("dir/up", ".."),
    ] {
        lines.push(format!("symlinkat '{target} CWD '{link}"));
    }
    for (name, mode) in [("readonly", "0555"), ("closed", "0600"), ("fixed", "0444")] {
        lines.push(format!("fchmodat CWD '{name} {mode}"));
    }
    lines.extend([
        format!("mknodat CWD 'fifo {fifo} 0"),
        format!("setxattr 'acl 'system.posix_acl_default {OPEN_ACL} 0"),
        "setxattr 'file 'user.a 'old 3 0".to_owned(),
        "linkat CWD 'dir/file CWD 'twin 0".to_owned(),
        "fchmodat CWD 'dir/sub 02755".to_owned(),
    ]);
    lines
}

/// Opens descriptors 3 to 9.
pub fn descriptors() -> Vec<String> {
    let opens = [
        ("dir", O_RDONLY),
        ("file", O_RDWR),
        ("fixed", O_RDONLY),
        ("empty", O_PATH),
        ("to-file", O_PATH | O_NOFOLLOW),
        (".", O_TMPFILE | O_RDWR),
        ("twin", O_PATH),
    ];
    let line = |(path, flags)| format!("openat CWD '{path} {flags} 0644");
    opens.map(line).into()
}

const NAMES: &str =
    "file dir empty new new other sub twin fixed to-file to-dir dangling fifo up acl";

/// Every shape of path, as it is met in the starting tree.
pub fn paths() -> Vec<String> {
    let shapes = r"file dir empty new twin fixed fifo acl/new dir/sub/new caf\e9\20\0a*
        file/ dir/ empty/ new/ new// fifo/ . .. ./ dir/. dir/.. empty/. empty/./ new/. new/.. file/.
        file/.. file/new new/new ./dir//sub/../new ../6/new
        to-file to-file/ to-dir to-dir/ to-dir/. to-dir/new to-dir/../new to-link dir/up/new
        dangling dangling/ dangling/new dangling-slash loop loop/ loop/new
        readonly readonly/file readonly/new closed closed/ closed/. closed/file closed/../new
        @ @/file /@/new @/to-dir/new
        /proc/self/fd/3/new /proc/self/fd/3/. /proc/self/fd/6/../new /proc/self/fd/4/new
        /proc/self/cwd/new /proc/self/root@/file /proc/thread-self/fd/3/file /dev/fd/3/new";
    let mut paths: Vec<_> = shapes
        .split_whitespace()
        .map(|path| format!("'{path}"))
        .collect();
    paths.extend([255, 256].map(|length| format!("'{}", "n".repeat(length))));
    // The longest path that the kernel takes, and one byte more.
    paths.extend(["new", "newt"].map(|end| format!("'{}{end}", "./".repeat(2046))));
    // The empty path, and two bad pointers.
    paths.extend(["'", "0", "1"].map(String::from));
    paths
}

/// A call, with a capital word for each argument that varies.
pub const FORMS: &[&str] = &[
    "open PATH OPEN MODE",
    "open LINK OPEN MODE",
    "openat DIR PATH OPEN MODE",
    "creat PATH MODE",
    "mkdir PATH MODE",
    "mkdirat DIR PATH MODE",
    "mknod PATH NODE 259",
    "mknodat DIR PATH NODE 259",
    "bind socket ADDRESS 110",
    "rmdir PATH",
    "unlink PATH",
    "unlinkat DIR PATH REMOVE",
    "rename PATH PATH",
    "renameat DIR PATH DIR PATH",
    "renameat2 DIR PATH DIR PATH RENAME",
    "link PATH PATH",
    "linkat DIR PATH DIR PATH AT",
    "linkat CWD LINK DIR PATH 0x400",
    "symlink TARGET PATH",
    "symlinkat TARGET DIR PATH",
    "truncate PATH SIZE",
    "truncate LINK SIZE",
    "ftruncate FD SIZE",
    "fallocate FD 0 0 SIZE",
    "chmod PATH MODE",
    "chmod LINK MODE",
    "fchmod FD MODE",
    "fchmodat DIR PATH MODE",
    "fchmodat2 DIR PATH MODE AT",
    "fchmodat2 FD ' MODE AT",
    "chown PATH ID ID",
    "lchown PATH ID ID",
    "fchown FD ID ID",
    "fchownat DIR PATH ID ID AT",
    "fchownat FD ' ID ID AT",
    "utime PATH SECONDS",
    "utimes PATH MICROS",
    "futimesat DIR PATH MICROS",
    "futimesat FD 0 MICROS",
    "utimensat DIR PATH NANOS AT",
    "utimensat CWD LINK NANOS 0",
    "utimensat FD 0 NANOS AT",
    "utimensat CWD 0 NANOS 0",
    "fchownat CWD ' ID ID 0x1000",
    "utimensat FD ' NANOS AT",
    "setxattr PATH KEY VALUE XATTR",
    "setxattr LINK KEY VALUE XATTR",
    "lsetxattr PATH KEY VALUE XATTR",
    "fsetxattr FD KEY VALUE XATTR",
    "removexattr PATH KEY",
    "lremovexattr PATH KEY",
    "fremovexattr FD KEY",
    "umask MASK",
    "chdir PATH",
    "fchdir FD",
    "close FD",
    "write FD 'text 4",
    "read FD buffer 16",
    "newfstatat DIR PATH buffer 0x100",
];

/// What a capital word can stand for, its most ordinary value first.
pub fn values(word: &str) -> Option<Vec<String>> {
    let list = |text: &str| text.split(' ').map(String::from).collect();
    let numbers = |numbers: &[i32]| numbers.iter().map(i32::to_string).collect();
    let times = |more: &str| list(&format!("[1000,5,2000,6 0 1 [-9,0,0,0 [1,-1,1,0 {more}"));
    Some(match word {
        "PATH" => paths(),
        "LINK" => (4..=10)
            .chain([3])
            .map(|fd| format!("'/proc/self/fd/{fd}"))
            .chain(["'/dev/fd/4".to_owned(), "'/proc/self/cwd".to_owned()])
            .collect(),
        "ADDRESS" => list("&new &file &dir/new &new/ &dangling &readonly/new &to-dir/new &loop/x"),
        "TARGET" => list(r"'file 'dir 'new 'new/ '. '.. '../file '@/dir 'other 'caf\e9 ' 0"),
        "DIR" => list("CWD 3 4 6 7 10 99 -1"),
        "FD" => list("4 3 5 6 7 8 9 10 11 -1"),
        "MODE" => list("0666 0777 0700 0500 0444 0200 0 06755 01777 0170644"),
        "MASK" => list("077 0 022 0277 0777"),
        "SIZE" => list("2 0 4 5000 -1"),
        "ID" => list("-1 UID 0"),
        "NODE" => numbers(
            &[S_IFIFO, 0, S_IFREG, S_IFSOCK, S_IFCHR, S_IFDIR, S_IFLNK]
                .map(|kind| (kind | 0o666) as i32),
        ),
        "REMOVE" => numbers(&[0, AT_REMOVEDIR, 1]),
        // No replacing, exchange, both, and an unknown one.
        "RENAME" => numbers(&[0, 1, 2, 3, 8]),
        "AT" => numbers(&[0, AT_SYMLINK_NOFOLLOW, AT_SYMLINK_FOLLOW, AT_EMPTY_PATH, 1]),
        "SECONDS" => list("[1000,2000 0 1"),
        "MICROS" => times("[1,1000000,1,0"),
        "NANOS" => times(&format!(
            "[1,1000000000,1,0 [0,{UTIME_OMIT},7,8 [7,8,0,{UTIME_NOW} [0,{UTIME_OMIT},0,{UTIME_OMIT}"
        )),
        "KEY" => list(&format!(
            "'user.a 'user.b 'user. 'trusted.a 'other.a ' 0 'user.{}",
            "k".repeat(251)
        )),
        "VALUE" => ["'new 3", r"'\00\ff 2", "0 0", "1 4", "'big 65537"]
            .map(String::from)
            .into(),
        "XATTR" => numbers(&[0, XATTR_CREATE, XATTR_REPLACE, 4]),
        "OPEN" => numbers(&open_flags()),
        _ => return None,
    })
}

const OPEN_FLAGS: [i32; 16] = [
    O_CREAT,
    O_CREAT | O_EXCL,
    O_EXCL,
    O_TRUNC,
    O_APPEND,
    O_DIRECTORY,
    O_NOFOLLOW,
    O_TMPFILE,
    O_PATH,
    O_CLOEXEC,
    O_NONBLOCK,
    O_NOATIME,
    O_NOCTTY,
    O_SYNC,
    O_DSYNC,
    O_ASYNC,
];

/// The open flags that change how a path is looked up, in the combinations that matter.
pub const LOOKUPS: [i32; 12] = [
    O_RDONLY,
    O_RDONLY | O_NOFOLLOW,
    O_RDONLY | O_DIRECTORY,
    O_RDONLY | O_CREAT,
    O_RDONLY | O_TRUNC,
    O_WRONLY,
    O_WRONLY | O_NOFOLLOW,
    O_WRONLY | O_CREAT | O_EXCL,
    O_WRONLY | O_CREAT | O_NOFOLLOW,
    O_RDWR | O_TMPFILE,
    O_RDWR | O_TMPFILE | O_NOFOLLOW,
    O_RDWR | O_DIRECTORY,
];

/// Each access mode with each flag, and with one that the kernel does not know.
fn open_flags() -> Vec<i32> {
    let flags = [O_CREAT | O_TRUNC, 0, O_DIRECT, 1 << 30]
        .into_iter()
        .chain(OPEN_FLAGS);
    let with_modes = |flag| [O_WRONLY, O_RDONLY, O_RDWR, 3].map(|mode| mode | flag);
    flags.flat_map(with_modes).collect()
}

/// Any call. Most of its arguments are ordinary, so that many calls succeed and build on others.
pub fn any_call() -> impl Strategy<Value = String> {
    Union::new(FORMS.iter().map(|form| {
        let words: Vec<_> = form.split(' ').map(any_argument).collect();
        words.prop_map(|words| words.join(" "))
    }))
}

fn any_argument(word: &str) -> BoxedStrategy<String> {
    let Some(values) = values(word) else {
        return Just(word.to_owned()).boxed();
    };
    let name = || select(NAMES.split(' ').collect::<Vec<_>>());
    match word {
        "PATH" => prop_oneof![
            6 => name().prop_map(|name| format!("'{name}")),
            2 => (name(), name()).prop_map(|(dir, name)| format!("'{dir}/{name}")),
            2 => select(values),
        ]
        .boxed(),
        "OPEN" => (select(open_flags()), select(open_flags()))
            .prop_map(|(a, b)| (a | b & !O_ACCMODE).to_string())
            .boxed(),
        "FD" | "LINK" | "MODE" | "TARGET" => select(values).boxed(),
        _ => prop_oneof![Just(values[0].clone()), select(values)].boxed(),
    }
}
