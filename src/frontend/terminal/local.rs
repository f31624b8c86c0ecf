//! `cordon agent` at a terminal: the session's host runs on a thread of this process.

use std::thread;

use cordon_protocol::Channel;
use cordon_protocol::frontend::{Request, Terminal};
use serde_json::{Value, json};

use super::device::tty;
use super::{Link, Options};
use crate::host;
use crate::session::{Event, Session};

/// Gives the exit status.
pub fn run(
    session: &mut Session,
    terminal: Terminal,
    prompt: Option<String>,
    supervisor: Option<Channel>,
) -> anyhow::Result<u8> {
    // The host hears of the other signals from the supervisor, and then ends the feed.
    let link = Link::catching(&[libc::SIGINT], terminal.is_plain)?;
    let (feed, events) = (link.feed(), session.sender.clone());
    let options = Options {
        view_only: false,
        prompt,
        show_history: terminal.is_resumed,
        history: Some(terminal.history),
        keybindings: Some(terminal.keybindings),
        has_vi_keys: terminal.has_vi_keys,
        workspace: Some(terminal.workspace),
        home: Some(terminal.home),
        supervisor,
    };
    let status = thread::scope(|scope| {
        let host = scope.spawn(|| {
            cordon_sys::signal::block(&[libc::SIGWINCH]);
            let status = host::serve(session, None, &mut |line| {
                feed.line(line.clone());
                Ok(())
            });
            feed.end(None);
            status
        });
        let mut send = |line: &Value| {
            let _ = events.send(Event::Input(Some(line.to_string())));
            Ok(())
        };
        let shown = super::run(link, &mut send, options);
        let end = json!({"type": "control_request", "request_id": "end", "request": {"subtype": "end_session"}});
        let _ = events.send(Event::Input(Some(end.to_string())));
        let status = host
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        shown.and(status)
    });
    let id = session.request(&Request::ResumableId);
    if let Some(id) = id.ok().filter(|id| !id.is_empty()) {
        tty::write(&format!("To go on: cordon agent --resume {id}\n"));
    }
    status
}
