//! A host and its internet: two network namespaces and a cable, with no way off the machine.
//!
//! Commands run on 192.0.2.1. `servers.js` runs on 192.0.2.7, and is also the name server, for
//! which nearly every name under `.test` is that address.

use std::ops::Deref;
use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};

use crate::support::{Cmd, Running, World};

/// What the git server wants as the password of `me`.
pub const TOKEN: &str = "ghp_TheRealTokenOfTheTests0123456789abcd";
const USER: u32 = 20_517;

const CABLE: &str = r#"
ip link add host type veth peer name far netns "$0"
ip address add 192.0.2.1/24 dev host
ip address add 2001:db8::1/64 dev host nodad
ip link set host up
ip route add 169.254.7.7 dev host
nsenter --target "$0" --net sh -ec '
    ip link set lo up
    ip address add 192.0.2.7/24 dev far
    ip address add 169.254.7.7/32 dev far
    ip address add 2001:db8::7/64 dev far nodad
    ip link set far up'
"#;

pub struct Internet {
    /// Dropped first, so that no server writes into the folder that the world removes.
    _servers: Running,
    world: World,
    /// The servers' folder. They serve `files/` in it.
    pub far: PathBuf,
}

impl Deref for Internet {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Internet {
    pub fn new() -> Self {
        let mut world = World::with_private_network();
        let far = world.mkdir(world.root.join("far"));
        let put = |name: &str, content: &[u8]| world.write(far.join(name), content);
        let [root, cert, stranger, key] = certificates();
        put("cert.pem", cert.as_bytes());
        put("stranger.pem", stranger.as_bytes());
        put("key.pem", key.as_bytes());
        put("token", TOKEN.as_bytes());
        put("seen", b"");
        put("files/hello", b"hello\n");
        put("servers.js", include_bytes!("servers.js"));
        let block = put("block", &noise((1 << 20) - 8));
        world.write(world.bin.join("reach.py"), include_str!("reach.py"));

        let bundle = "/etc/ssl/certs/ca-certificates.crt";
        world.managed(bundle, root);
        world.managed("/etc/resolv.conf", "nameserver 192.0.2.7\nsearch .\n");
        world.managed(
            "/etc/hosts",
            "127.0.0.1 localhost\n192.0.2.7 listed.intranet\n",
        );
        world.managed("/etc/nsswitch.conf", "passwd: files\nhosts: files dns\n");
        let home = world.home.display();
        world.managed(
            "/etc/passwd",
            format!("root:x:0:0::{home}:/bin/sh\nme:x:{USER}:{USER}::{home}:/bin/sh\n"),
        );
        let variables = [
            ("BLOCK", block),
            ("PYTHONPATH", world.bin.clone()),
            ("PYTHONDONTWRITEBYTECODE", "1".into()),
            ("NODE_EXTRA_CA_CERTS", bundle.into()),
            ("PIP_CERT", bundle.into()),
        ];
        world
            .env
            .extend(variables.map(|(name, value)| (name.into(), value.into())));

        let step_down = match rustix::process::geteuid().is_root() {
            true => format!("setpriv --reuid={USER} --regid={USER} --clear-groups"),
            false => format!("unshare --map-user={USER} --map-group={USER}"),
        };
        let mut servers = world.as_root(&format!(
            "cd far; exec unshare --net sh -ec 'echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start
            echo apart; read -r _; exec {step_down} node servers.js'"
        )).deadline(std::time::Duration::from_secs(600)).spawn();
        servers.wait_for("apart");
        let holder = servers.pid().as_raw_pid().to_string();
        world.as_root(CABLE).arg(holder).run().ok();
        servers.send("\n");
        servers.wait_for("ready");
        Self {
            _servers: servers,
            world,
            far,
        }
    }

    /// Sets the user's `sandbox.network`.
    pub fn network(&self, network: Value) -> &Self {
        self.user_settings(json!({"sandbox": {"network": network}}));
        self
    }

    pub fn allow(&self, hosts: &[&str]) -> &Self {
        self.network(json!({"allowedDomains": hosts}))
    }

    /// Allows these hosts, and has their HTTPS read.
    pub fn terminate(&self, hosts: &[&str]) -> &Self {
        self.network(json!({"allowedDomains": hosts, "tlsTerminate": {}}))
    }

    /// A confined Python script that has `reach.py` at hand.
    pub fn python(&self, script: &str) -> Cmd {
        self.cordon([
            "run",
            "python3",
            "-c",
            &format!("from reach import *\n{script}"),
        ])
    }

    /// What the servers have seen since this was last called.
    pub fn seen(&self) -> String {
        let seen = self.read(self.far.join("seen"));
        self.write(self.far.join("seen"), "");
        seen
    }

    pub fn refusals(&self) -> Vec<Value> {
        let mut events = self.events_of("network");
        events.retain(|event| event["decision"] == "deny");
        events
    }
}

/// A root, a certificate under it, one under no root, and the key of both.
fn certificates() -> [String; 4] {
    let params = |names: &[&str], common_name| {
        let names: Vec<_> = names.iter().map(|&name| name.to_owned()).collect();
        let mut params = CertificateParams::new(names).unwrap();
        params
            .distinguished_name
            .push(DnType::CommonName, common_name);
        params
    };
    let mut root = params(&[], "Root of the tests");
    root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    root.key_usages = vec![rcgen::KeyUsagePurpose::KeyCertSign];
    let root = CertifiedIssuer::self_signed(root, KeyPair::generate().unwrap()).unwrap();
    let mut server = params(
        &["a.test", "b.test", "outside.example", "192.0.2.7"],
        "Server",
    );
    server.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate().unwrap();
    [
        root.pem(),
        server.signed_by(&key, &root).unwrap().pem(),
        server.self_signed(&key).unwrap().pem(),
        key.serialize_pem(),
    ]
}

fn noise(length: usize) -> Vec<u8> {
    let next = |state: &u32| Some(state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
    let states = std::iter::successors(Some(1), next);
    states
        .map(|state| (state >> 24) as u8)
        .take(length)
        .collect()
}
