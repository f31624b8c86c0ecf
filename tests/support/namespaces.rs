//! A world's own `/etc` and its own network. The machine's are never touched.
//!
//! An idle process holds the namespaces, and each command enters them. When root did not start
//! the suite, they belong to a user namespace with a single id. Files can then be root's only if
//! commands show as root too, so with a private `/etc` they do, without root's capabilities.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::net::{TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, recvmsg};

use super::world::other_user;
use super::{Cmd, Running, World};

/// In a user namespace the machine's `/` belongs to nobody. This puts one of root's in its place.
const OWN_ROOT: &str = r#"
mount -t tmpfs -o mode=755 root "$0"
mount --make-unbindable "$0"
cd "$0"
for entry in /*; do
    if [ -L "$entry" ]; then cp -P "$entry" .
    elif [ -d "$entry" ]; then mkdir ".$entry" && mount --rbind "$entry" ".$entry"
    fi
done
mount --make-private .
mkdir old
pivot_root . old
umount -l /old
"#;

const PASS_SOCKET: &str = "
import socket, sys
kind, host, port = getattr(socket, sys.argv[1]), sys.argv[2], int(sys.argv[3])
bound = socket.socket(socket.AF_INET6 if ':' in host else socket.AF_INET, kind)
bound.bind((host, port))
if kind == socket.SOCK_STREAM:
    bound.listen(1024)
socket.send_fds(socket.socket(fileno=0), [b'.'], [bound.fileno()])
";

/// These run `PASS_SOCKET`, which is `$0`. `$2` is the address.
const HERE: &str = r#"ip address replace "$2" dev lo; exec python3 -Ic "$0" "$@""#;
const ELSEWHERE: &str = r#"
NEAR=to$$ WORLD=$$ unshare --net sh -ec '
    ip link add far type veth peer name $NEAR netns $WORLD
    ip address add "$2" peer 198.51.100.1 dev far
    ip link set far up
    exec python3 -Ic "$0" "$@"' "$0" "$@"
ip address add 198.51.100.1 peer "$2" dev to$$
ip link set to$$ up
"#;

pub(super) struct Namespaces {
    holder: Running,
    /// For an ordinary user, holds a further user namespace in which they are themselves again.
    /// Commands share it, as they would share the machine's.
    users_holder: Option<Running>,
    network: bool,
    etc: OnceLock<PathBuf>,
}

impl World {
    /// A world whose commands share a network namespace that has nothing but loopback.
    pub fn with_private_network() -> Self {
        let world = Self::new();
        world
            .namespaces
            .get_or_init(|| Namespaces::new(&world, true));
        world.as_root("ip link set lo up").run().ok();
        world
    }

    /// Runs a script as the root of the world's namespaces, to mount things or add addresses.
    pub fn as_root(&self, script: &str) -> Cmd {
        let mut command = Cmd::new("sh", &self.root).args(["-ec", script]);
        command.env = self.env.clone();
        command.wrapper = self.namespaces().enter_as_root();
        command
    }

    /// Listens in the private network, on any address and port. The test serves the socket.
    pub fn listen(&self, address: &str, port: u16) -> TcpListener {
        self.bind(HERE, "SOCK_STREAM", address, port).into()
    }

    /// Listens on another host of the private network, whose IPv4 address is not one of the
    /// world's own. Each address can be used once.
    pub fn listen_elsewhere(&self, address: &str, port: u16) -> TcpListener {
        self.bind(ELSEWHERE, "SOCK_STREAM", address, port).into()
    }

    pub fn listen_udp(&self, address: &str, port: u16) -> UdpSocket {
        self.bind(HERE, "SOCK_DGRAM", address, port).into()
    }

    fn bind(&self, script: &str, kind: &str, address: &str, port: u16) -> OwnedFd {
        assert!(self.namespaces().network, "use World::with_private_network");
        let (ours, theirs) = UnixStream::pair().unwrap();
        let port = port.to_string();
        let binder = self
            .as_root(script)
            .args([PASS_SOCKET, kind, address, &port]);
        let binder = binder.spawn_with(|command| {
            command.stdin(OwnedFd::from(theirs)).process_group(0);
        });
        binder.wait().ok();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut byte = [0];
        let data = &mut [IoSliceMut::new(&mut byte)];
        recvmsg(&ours, data, &mut control, cordon_sys::portable::RECEIVE).unwrap();
        match control.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(mut sockets)) => sockets.next().unwrap(),
            _ => panic!("no socket came"),
        }
    }

    /// Writes a file of root's, such as `/etc/cordon/policy.toml` or `/etc/hosts`, for the
    /// commands made from now on. Returns the path under which the test can change it.
    pub fn managed(&self, path: impl AsRef<Path>, content: impl ToString) -> PathBuf {
        let etc = self.namespaces().etc.get_or_init(|| self.mount_own_etc());
        let file = etc.join(path.as_ref().strip_prefix("/etc").unwrap());
        let dir = file.parent().unwrap();
        fs::create_dir_all(dir).unwrap();
        for dir in dir.ancestors().take_while(|dir| dir.starts_with(etc)) {
            self.chmod(dir, 0o755);
        }
        // It may be a symlink to a file of the machine's.
        let _ = fs::remove_file(&file);
        fs::write(&file, content.to_string()).unwrap();
        self.chmod(&file, 0o644);
        file
    }

    fn mount_own_etc(&self) -> PathBuf {
        let etc = self.root.join("etc");
        copy_public_files(Path::new("/etc"), &etc);
        for machines_own in ["cordon", "claude-code"] {
            let _ = fs::remove_dir_all(etc.join(machines_own));
        }
        if other_user().is_none() {
            let new_root = self.mkdir(self.root.join("new-root"));
            self.as_root(OWN_ROOT).arg(new_root).run().ok();
        }
        self.as_root("mount --bind etc /etc").run().ok();
        etc
    }

    fn namespaces(&self) -> &Namespaces {
        self.namespaces.get_or_init(|| Namespaces::new(self, false))
    }
}

impl Namespaces {
    fn new(world: &World, network: bool) -> Self {
        let unshare = || Cmd::new("unshare", Path::new("/"));
        let hold = |unshare: Cmd| {
            let mut unshare = unshare.args(["sh", "-c", "echo ready; exec cat"]);
            unshare.env = world.env.clone();
            let holder = unshare.spawn();
            holder.wait_for("ready");
            holder
        };
        let outer = unshare()
            .args(["--mount", "--propagation=private"])
            .args(network.then_some("--net"))
            .args(other_user().is_none().then_some("--map-root-user"));
        let mut namespaces = Self {
            holder: hold(outer),
            users_holder: None,
            network,
            etc: OnceLock::new(),
        };
        if other_user().is_none() {
            let (uid, gid) = (rustix::process::geteuid(), rustix::process::getegid());
            let mut inner =
                unshare().args([format!("--map-user={uid}"), format!("--map-group={gid}")]);
            inner.wrapper = namespaces.enter_as_root();
            namespaces.users_holder = Some(hold(inner));
        }
        namespaces
    }

    fn enter_as_root(&self) -> Vec<OsString> {
        let mut line = format!("nsenter --target {} --mount", self.holder.pid());
        if self.network {
            line += " --net";
        }
        if other_user().is_none() {
            line += " --user --preserve-credentials";
        }
        words(&line)
    }

    pub(super) fn enter_as_user(&self) -> Vec<OsString> {
        let step_down = match &self.users_holder {
            None => {
                let id = other_user().unwrap();
                format!("setpriv --reuid={id} --regid={id} --clear-groups")
            }
            // Root needs this one capability to map itself into a further user namespace.
            Some(_) if self.etc.get().is_some() => {
                "setpriv --bounding-set=-all,+setfcap".to_owned()
            }
            Some(holder) => format!(
                "nsenter --target {} --user --preserve-credentials",
                holder.pid()
            ),
        };
        [self.enter_as_root(), words(&step_down)].concat()
    }
}

fn words(line: &str) -> Vec<OsString> {
    line.split(' ').map(OsString::from).collect()
}

/// Copies what every user may read.
fn copy_public_files(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    fs::set_permissions(to, Permissions::from_mode(0o755)).unwrap();
    for entry in fs::read_dir(from).unwrap().flatten() {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        let Ok(file) = entry.metadata() else { continue };
        if file.is_symlink() {
            symlink(fs::read_link(from).unwrap(), to).unwrap();
        } else if file.is_dir() && file.mode() & 0o005 == 0o005 {
            copy_public_files(&from, &to);
        } else if file.is_file() && file.mode() & 0o004 != 0 {
            fs::copy(from, to).unwrap();
        }
    }
}
