//! What becomes of a connection once its server is reached: it is relayed, or it is read.

mod terminate;

use std::sync::Arc;

use cordon_policy::Rule;
use cordon_policy::network::Host;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::gate::{Attempt, Client, Failure, Via};
use super::http::{self, Origin};
use super::limits;
use super::relay::{self, Unflushed};
use super::rules::must_read;
use super::stream::Watched;
use super::target::Target;
use super::tls::{self, Hello, Opening};

pub struct Tunnel<Server = TcpStream> {
    pub client: Arc<Client>,
    pub target: Target,
    pub via: Via,
    /// What the client sent along with its request for the tunnel.
    pub early: Vec<u8>,
    pub inside: TcpStream,
    pub server: Server,
    pub unflushed: Unflushed,
}

impl Tunnel<Option<TcpStream>> {
    /// With no server, the upstream proxy takes plain HTTP requests or nothing.
    pub async fn run(self) {
        let Self {
            client,
            target,
            via,
            mut early,
            mut inside,
            server,
            unflushed,
        } = self;
        if let Some(server) = server {
            let tunnel = Tunnel {
                client,
                target,
                via,
                early,
                inside,
                server,
                unflushed,
            };
            return tunnel.relay_or_read().await;
        }
        drop(unflushed);
        let activity = client.activity.clone();
        let serve = async {
            let sniffed = timeout(
                limits::HANDSHAKE_TIME,
                http::is_request(&mut inside, &mut early),
            );
            if sniffed.await != Ok(true) {
                return relay::reset(&inside);
            }
            let origin = Origin::new(client, target, via, false).without_tunnel();
            http::serve(origin, Watched::new(inside, early, &activity)).await;
        };
        Box::pin(activity.unless_idle(serve)).await;
    }
}

impl Tunnel {
    async fn relay_or_read(self) {
        let policy = self.client.gate.policy();
        if policy.options.termination.is_some()
            || policy.options.plaintext_inject
            || self.client.gate.secrets.goes_in_plain_to(&self.target)
            || must_read(&policy, &self.target).is_some()
        {
            let activity = self.client.activity.clone();
            Box::pin(activity.unless_idle(self.read_if_possible())).await;
        } else {
            self.relay().await;
        }
    }

    pub fn attempt(&self) -> Attempt<'_> {
        self.client.attempt(&self.target, self.via)
    }

    /// Relays the bytes unread, but for the name in a TLS hello.
    async fn relay(self) {
        let Self {
            client,
            target,
            via,
            mut early,
            inside,
            server,
            unflushed,
        } = self;
        client.count_for(&target, via, None);
        let attempt = client.attempt(&target, via);
        let opening = async {
            let opening = Box::pin(tls::read_opening(&inside, &mut early, &client.gate.tls)).await;
            let name = judge_opening(attempt, &opening).and_then(|name| {
                let named = Attempt {
                    target: &name,
                    ..attempt
                };
                refuse_unread(attempt).and_then(|()| refuse_unread(named))
            });
            if name.is_err() && matches!(opening, Opening::Tls(_)) {
                let _ = relay::write_all(&inside, &tls::ACCESS_DENIED).await;
            }
            name.ok().map(|()| early)
        };
        client
            .gate
            .relay
            .run(&client.activity, [&inside, &server], opening, unflushed)
            .await;
    }

    async fn read_if_possible(mut self) {
        if self.early.is_empty() {
            let mut greeting = [0];
            tokio::select! {
                biased;
                first = relay::read_some(&self.inside) => self.early = first.unwrap_or_default(),
                // HTTP and TLS servers never speak first.
                _ = self.server.peek(&mut greeting) => return self.relay_if_allowed().await,
            }
        }
        let opening = tls::read_opening(&self.inside, &mut self.early, &self.client.gate.tls).await;
        let Ok(name) = judge_opening(self.attempt(), &opening) else {
            let _ = relay::write_all(&self.inside, &tls::ACCESS_DENIED).await;
            return;
        };
        match opening {
            Opening::Tls(hello) if self.wants_terminating(&name, &hello) => {
                terminate::terminate(self, name, hello).await
            }
            Opening::Other if http::is_request(&mut self.inside, &mut self.early).await => {
                let Self {
                    client,
                    target,
                    via,
                    early,
                    inside,
                    server,
                    unflushed,
                } = self;
                drop(unflushed);
                let inside = Watched::new(inside, early, &client.activity);
                let origin = Origin::new(client, target, via, false);
                origin.offer_plain(server);
                http::serve(origin, inside).await;
            }
            _ => self.relay().await,
        }
    }

    async fn relay_if_allowed(self) {
        match refuse_unread(self.attempt()) {
            Ok(()) => self.relay().await,
            Err(_) => relay::reset(&self.inside),
        }
    }

    fn wants_terminating(&self, name: &Target, hello: &Hello) -> bool {
        let gate = &self.client.gate;
        let policy = gate.policy();
        let Some(termination) = &policy.options.termination else {
            return false;
        };
        let needed = [&self.target, name]
            .into_iter()
            .any(|target| must_read(&policy, target).is_some() || gate.secrets.may_go_to(target));
        hello.may_carry_http()
            && !termination
                .exclude
                .iter()
                .any(|hosts| hosts.matches(&name.host, name.port))
            && (needed || !termination.only_where_needed)
    }
}

/// Refuses traffic that the gateway cannot read, where a rule needs it read.
pub fn refuse_unread(attempt: Attempt<'_>) -> Result<(), Failure> {
    let policy = attempt.gate.policy();
    let Some(rule) = must_read(&policy, attempt.target) else {
        attempt.note(&policy, |reach| reach.is_opaque = true);
        return Ok(());
    };
    let detail = "the rule is about HTTP requests, and the gateway cannot read this traffic";
    let remedy = format!("change or remove \"{}\" in {}", rule.text, rule.origin);
    Err(attempt.refuse(rule, Some(detail.to_owned()), remedy))
}

/// The server that the client really asks for. One address often serves many names, so the name
/// in a TLS hello must be allowed as well.
fn judge_opening(attempt: Attempt<'_>, opening: &Opening) -> Result<Target, Failure> {
    let Attempt { gate, target, .. } = attempt;
    let host = match opening {
        Opening::Tls(Hello {
            name: Some(name), ..
        }) if *name != target.host => name,
        Opening::Tls(_) | Opening::Other => return Ok(target.clone()),
        Opening::Unreadable(why) => {
            let rule = Rule::built_in("gateway", "a TLS hello must show its server name");
            let remedy = "no setting allows it: the client must send a well-formed hello of TLS 1.2 or later";
            return Err(attempt.refuse(&rule, Some(why.clone()), remedy.to_owned()));
        }
    };
    let name = Target {
        host: Host::clone(host),
        port: target.port,
    };
    let named = Attempt {
        target: &name,
        ..attempt
    };
    let detail = Some(format!("the TLS server name in a tunnel to {target}"));
    let policy = gate.policy();
    let verdict = policy.decide(host, Some(target.port));
    if !verdict.allowed() {
        return Err(named.refuse_by(verdict, host, detail));
    }
    if let Some(rule) = &policy.options.require_host_match {
        return Err(named.refuse(rule, detail, format!("connect to {name} itself")));
    }
    Ok(name)
}
