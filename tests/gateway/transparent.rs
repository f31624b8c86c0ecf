//! Programs that know of no proxy.

use crate::internet::Internet;

#[test]
fn looking_a_name_up_asks_nobody_outside() {
    let net = Internet::new();
    let script = "for family in socket.AF_UNSPEC, socket.AF_INET:
    print(socket.getaddrinfo('a.test', 1, family, flags=socket.AI_ADDRCONFIG)[0][4][0])
try: socket.gethostbyname('b.test')
except OSError: print('unknown')
print(socket.gethostbyname(socket.gethostname()), socket.gethostbyname('app.localhost'))";
    let output = net.allow(&["a.test"]).python(script).run();
    output.prints("198.18.0.2\n198.18.0.2\nunknown\n127.0.0.1 127.0.0.1\n");
    assert_eq!(net.seen(), "");
    assert_eq!(net.event("network", "b.test")["process"], "python3");
}

#[test]
fn a_resolver_that_never_connects_its_socket_is_still_refused_by_name() {
    let net = Internet::new();
    let script = r"
s = socket.socket(type=socket.SOCK_DGRAM)
for junk in b'', b'x', b'\xff' * 2000, bytes(5) + b'\1' + bytes(6) + b'\xc0\x0c': s.sendto(junk, ('127.0.0.1', 53))
s.sendto(b'id\1\0\0\1' + bytes(6) + b'\1b\4test\0\0\1\0\1', ('127.0.0.1', 53))
while not (answer := s.recv(512)).startswith(b'id'): pass
print(refused('transparent', socket.inet_ntoa(answer[-4:]), 7))";
    net.allow(&["a.test"]).python(script).run().prints("True\n");
    assert_eq!(net.seen(), "");
    assert_eq!(net.event("network", "b.test")["process"], "python3");
}

#[test]
fn a_name_in_the_hosts_file_is_allowed_by_that_name() {
    let net = Internet::new();
    let script = "curl -fsS --noproxy '*' http://listed.intranet/hello";
    net.confined(script).run().fails();
    net.allow(&["listed.intranet"])
        .confined(script)
        .run()
        .prints("hello\n");
}

#[test]
fn names_resolve_on_a_host_that_is_set_up_for_systemd_resolved() {
    let net = Internet::new();
    let stub = net.managed("/etc/run/stub-resolv.conf", "nameserver 192.0.2.7\n");
    let link = stub.parent().unwrap().with_file_name("resolv.conf");
    std::fs::remove_file(&link).unwrap();
    std::os::unix::fs::symlink("run/stub-resolv.conf", &link).unwrap();
    net.managed(
        "/etc/nsswitch.conf",
        "passwd: files\nhosts: files resolve [!UNAVAIL=return] dns\n",
    );
    let script = "curl -fsS --noproxy '*' http://a.test/hello; cat /etc/nsswitch.conf";
    let output = net.allow(&["a.test"]).confined(script).run();
    output.prints("hello\npasswd: files\nhosts: files dns\n");

    std::fs::remove_file(stub).unwrap();
    net.confined("getent hosts a.test")
        .run()
        .stdout_has("198.18.0.2");
}

#[test]
fn every_kind_of_socket_connects_as_it_would_outside() {
    let net = Internet::new();
    let script = "
import errno, select
v4 = socket.gethostbyname('a.test')
for family, address, only in (socket.AF_INET, v4, 0), (socket.AF_INET6, '::ffff:' + v4, 0), (socket.AF_INET6, '2001:db8::7', 1):
    for blocking in True, False:
        s = socket.socket(family)
        if only: s.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
        s.setblocking(blocking)
        first = s.connect_ex((address, 7))
        select.select([], [s], [])
        again = [s.connect_ex((address, 7)) for _ in range(2)]
        s.setblocking(True); s.sendall(b'x')
        print(first, s.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR), again, s.recv(1))
for blocking in True, False:
    s = socket.socket(); s.setblocking(blocking)
    first = s.connect_ex(('127.0.0.1', 4000))
    select.select([], [s], [])
    print(first, s.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))";
    let bare = net
        .command("python3")
        .args(["-c", &format!("import socket{script}")])
        .run()
        .ok();
    net.allow(&["a.test", "2001:db8::7"])
        .python(script)
        .run()
        .ok()
        .prints(&bare.stdout);
}

#[test]
fn a_denied_connect_fails_at_once_and_a_dead_server_resets() {
    let net = Internet::new();
    let script = "
for target in ('a.test', 25), ('192.0.2.7', 7), ('a.test', 4000):
    try: socket.create_connection(target).recv(1)
    except OSError as error: print(type(error).__name__)";
    let output = net.allow(&["a.test:4000"]).python(script).run();
    output.prints("PermissionError\nPermissionError\nConnectionResetError\n");
}

#[test]
fn parallel_connections_each_reach_their_own_server_and_name_their_process() {
    let net = Internet::new();
    let script = "
from concurrent.futures import ThreadPoolExecutor
def one(n):
    s = reach(WAYS[n % 3], f'n{n}.test', 80)
    s.sendall(b'GET /hello HTTP/1.0\\r\\n\\r\\n') if n % 2 else s.sendall(b'GET /none HTTP/1.0\\r\\n\\r\\n')
    t = reach('transparent', 'a.test', 25 if n % 2 else 7); t.sendall(b'---')
    return (exactly(s, 12)[9:], exactly(t, 3)) == ((b'200', b'220') if n % 2 else (b'404', b'---'))
print(all(ThreadPoolExecutor(16).map(one, range(150))))";
    net.allow(&["*.test"]).python(script).run().prints("True\n");
    let events = net.events_of("network");
    assert!(events.len() > 150 && events.iter().all(|event| event["process"] == "python3"));
}
