//! What must hold of each of Cordon's parsers, whatever it is given. `ci/fuzz` drives these too.

use std::io::{Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use bstr::ByteSlice;
use cordon_audit::{self as audit, Reader, Session};
use cordon_gateway::hello::{self, Opening};
use cordon_parser::Parser;
use cordon_policy::network::{Host, HostPattern};
use cordon_policy::tools::{Opinions, Situation, ToolUse, host_and_port};
use cordon_policy::{Decision, Layer};
use cordon_protocol::control::{Incoming, LineReader, Request, Run};
use cordon_settings::document::Syntax;
use cordon_settings::{self as settings, Document, Places};

use cordon_workspace::git::{content, index, names};
use serde_json::json;

/// A command line, a NUL, and an untrusted project's settings. The shell parser runs here, so a
/// line on which it panics or loops is no seed: it belongs with the tests of the helper.
pub fn rules(data: &[u8]) {
    let (line, text) = data.split_once_str("\0").unwrap_or((data, b""));
    let syntax = if text.starts_with(b"{") {
        Syntax::Json
    } else {
        Syntax::Toml
    };
    let places = Places::nowhere();
    let built = Document::from_text(Layer::Project, "file", text, syntax, &places)
        .and_then(|document| settings::build(vec![document], &places));
    let Ok((policy, _)) = built else { return };
    assert!(!policy.files.write(Path::new("/etc/passwd")).allowed);
    assert!(
        !policy
            .network
            .decide(&"a.test".parse().unwrap(), Some(443))
            .allowed()
    );
    let situation = Situation {
        cwd: &places.cwd,
        home: &places.home,
        resolve: &Path::to_owned,
    };
    let ruling = |input| {
        let parse = |line: &str| cordon_shell::parse(&Parser::in_process(), line);
        let call = ToolUse::new("Bash", &input, parse);
        policy
            .authorize(&call, &situation, &Opinions::default())
            .unwrap()
    };
    assert!(
        ruling(json!({"command": line.to_str_lossy()}))
            .leaves_by()
            .is_none()
    );
    let insisting = json!({"command": "true", "dangerouslyDisableSandbox": true});
    assert_eq!(ruling(insisting).decision, Decision::Deny);
}

pub fn hosts(data: &[u8]) {
    let text = data.to_str_lossy();
    let _ = text.parse::<HostPattern>();
    let plain = Host::with_port(&text).ok().map(|(host, _)| host);
    let in_a_url = host_and_port(&text).map(|(host, _)| host);
    plain.iter().chain(&in_a_url).for_each(has_one_spelling);
}

/// What is logged, resolved and sent upstream names the host that was judged, and no more.
fn has_one_spelling(host: &Host) {
    let text = host.authority(80);
    assert!(
        text.bytes()
            .all(|byte| byte.is_ascii_graphic() && !b"/@*\\?#".contains(&byte)),
        "{text}"
    );
    assert_eq!(Host::with_port(&text).unwrap(), (host.clone(), Some(80)));
    assert!(
        text.parse::<HostPattern>().unwrap().matches(host, 80),
        "{text}"
    );
}

pub fn socks(data: &[u8]) {
    let mut stream = tokio::io::join(std::io::Cursor::new(data.to_vec()), Vec::new());
    let reading = pin!(cordon_gateway::read_socks_request(&mut stream));
    match reading.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Ok(Ok(target))) => has_one_spelling(&target.host),
        read => assert!(read.is_ready()),
    }
}

/// The first byte is the size of the pieces in which the rest arrives, which must not matter.
pub fn hello(data: &[u8]) {
    let Some((&piece, bytes)) = data.split_first() else {
        return;
    };
    let read = |piece: usize| {
        let mut reader = hello::Reader::default();
        let mut ends = (piece..bytes.len()).step_by(piece).chain([bytes.len()]);
        ends.find_map(|end| reader.advance(&bytes[..end]))
    };
    match (read(usize::MAX), read(usize::from(piece) + 1)) {
        (Some(Opening::Tls(whole)), Some(Opening::Tls(pieces))) => {
            whole.name.iter().for_each(has_one_spelling);
            assert_eq!(whole.name, pieces.name);
        }
        (whole, pieces) => assert_eq!(
            matches!(whole, Some(Opening::Other)),
            matches!(pieces, Some(Opening::Other))
        ),
    }
}

pub fn control(data: &[u8]) {
    let data = &data[..data.len().min(64 << 10)];
    let (mut client, server) = UnixStream::pair().unwrap();
    client.write_all(data).unwrap();
    drop(client);
    let mut reader = LineReader::new(server);
    let whole = data
        .lines_with_terminator()
        .filter_map(|line| line.strip_suffix(b"\n"));
    for sent in whole.filter(|line| !line.trim_ascii().is_empty()) {
        let Some(Incoming::Line(line, _)) = reader.read().unwrap() else {
            panic!("a line was lost");
        };
        assert_eq!(line, sent);
        if let Ok(request) = Request::parse(&line) {
            let _ = serde_json::from_value::<Run>(request.params);
        }
    }
    assert!(reader.read().unwrap().is_none());
}

pub fn git(data: &[u8]) {
    let armed = [data, b"\n\n[core]\nfsmonitor = x\n"].concat();
    assert!(!content::inspect(names::Syntax::Config, &armed).is_empty());
    for (_, syntax) in names::control_files() {
        for line in content::inspect(*syntax, data) {
            assert!(!line.text.contains(char::is_control));
        }
    }
    assert!(content::inspect(names::Syntax::Todo, &content::without_exec(data)).is_empty());
    let repositories = <index::Summary as cordon_parser::Format>::parse(data).repositories;
    assert!(repositories.iter().all(|path| path.len() <= data.len()));
}

pub fn log(data: &[u8]) {
    let file = file_of(data);
    let files = vec![PathBuf::from(format!("/dev/fd/{}", file.as_raw_fd()))];
    for line in Reader::over(files.clone()) {
        if let Ok(record) = line.unwrap().record() {
            assert!(!record.describe().contains(char::is_control));
        }
    }
    audit::verify(
        &Session {
            files,
            ..Session::default()
        },
        None,
    )
    .unwrap();
    audit::redact(&data.to_str_lossy());
}

fn file_of(data: &[u8]) -> std::fs::File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(data).unwrap();
    file.rewind().unwrap();
    file
}
