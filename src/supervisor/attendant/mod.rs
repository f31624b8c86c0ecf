//! What stands between `cordon run` and its user: earlier approvals, and with `cordon.ask` the
//! questions at the terminal.
//!
//! The gateway asks about hosts and local ports, and the broker about `folders`. Both go through
//! the session's [`Approvals`], whose one respondent is the `console`.

mod console;
mod folders;

use std::os::fd::OwnedFd;
use std::sync::Arc;

use cordon_audit::{Event, Kind, Log};
use cordon_policy::{Decision, Layer, Rule};
use cordon_settings::keys::{ALLOW_WRITE, ASK, PUBLISH};

use crate::Context;
use crate::approvals::Approvals;
use crate::sandboxes::Sandboxes;
pub(crate) use console::Console;
pub(crate) use folders::folder_to_grant;

pub(crate) struct Attendant {
    pub approvals: Arc<Approvals>,
    /// Where somebody can be asked.
    asking: Option<(Arc<Console>, Arc<Context>)>,
}

impl Context {
    pub fn wants_questions(&self) -> bool {
        self.settings.merged.switched_on(ASK).is_some()
    }

    /// Why the user cannot be asked.
    pub fn obstacle_to_questions(&self) -> Option<&'static str> {
        if cfg!(not(target_os = "linux")) {
            return Some("a command cannot be paused on this system");
        }
        let terminal = cordon_prompt::Terminal::open();
        terminal.err().map(|_| "there is no terminal")
    }

    /// Has the sandbox built so that a folder can be granted later, if anybody could grant one.
    pub fn make_room_for_answers(&mut self) {
        let locks = &self.settings.merged.locks;
        let is_free = |layer| locks.binding(layer, ALLOW_WRITE).is_none();
        self.policy.asks_for_folders = self.asks() && is_free(Layer::User) && is_free(Layer::Flag);
    }

    /// Whether questions go on a supervised agent's terminal. They do if a person is working at it,
    /// unless the settings say otherwise.
    pub fn asks_beside_an_agent(&self, is_interactive: bool) -> bool {
        let setting = self.settings.merged.value(ASK);
        let written = setting.filter(|setting| setting.layer() != Layer::Default);
        written.map_or(is_interactive, |setting| setting.is_true()) && self.can_ask()
    }

    fn asks(&self) -> bool {
        self.wants_questions() && self.can_ask()
    }

    fn can_ask(&self) -> bool {
        self.policy.tools.mode != cordon_policy::tools::Mode::DontAsk
            && self.obstacle_to_questions().is_none()
    }

    /// What to log and say of a server on `port` that nobody has visited, unless it is published.
    pub(crate) fn unpublished(
        &self,
        port: u16,
        process: Option<String>,
    ) -> Option<(Event, String)> {
        let options = &self.policy.network.options;
        if options.local_binding.is_some() || options.publish.iter().any(|it| it.0 == port) {
            return None;
        }
        let remedy = match self.lock_on_ports() {
            Some(lock) => format!(
                "an administrator must add it to {PUBLISH}, which {} locks",
                lock.origin
            ),
            None => format!("--publish {port}, or add it to {PUBLISH}"),
        };
        let notice = format!(
            "{} listens on port {port}, which only the sandbox can reach. To reach it from outside: {remedy}",
            process.as_deref().unwrap_or("a server")
        );
        let rule = Rule::built_in("default", "a server is reachable only in its sandbox");
        let event = Event {
            port: Some(port),
            process,
            operation: Some("listen".to_owned()),
            detail: Some(format!("port {port} is not published")),
            remedy: Some(remedy),
            ..Event::new(Kind::Network, Decision::Allow, rule)
        };
        Some((event, notice))
    }
}

impl Attendant {
    pub fn new(context: &Context, log: &Log) -> std::io::Result<Self> {
        let approvals = Approvals::for_run(context, log);
        let mut asking = None;
        if context.asks() {
            let console = Console::listening(context, &approvals)?;
            asking = Some((console, Arc::new(context.clone())));
        }
        Ok(Self { approvals, asking })
    }

    /// From here on, questions are shown.
    pub fn attend(&self, sandboxes: &Arc<Sandboxes>) -> std::io::Result<()> {
        match &self.asking {
            Some((console, _)) => console.start(sandboxes, &self.approvals),
            None => Ok(()),
        }
    }

    /// The broker was refused a write, and waits on `line`. Closing that is a no.
    pub fn consider(&self, refusal: Event, line: OwnedFd) {
        if let Some((_, context)) = &self.asking {
            let (context, approvals) = (Arc::clone(context), Arc::clone(&self.approvals));
            let ask = move || folders::ask(&context, &approvals, refusal, &line.into());
            let _ = std::thread::Builder::new().name("folder".into()).spawn(ask);
        }
    }

    /// Returns once the terminal is as the command left it.
    pub fn close(&self) {
        self.approvals.close();
        if let Some((console, _)) = &self.asking {
            console.stop();
        }
    }
}
