//! The steps that every agent goes through. A start costs seconds, so each proves many things.

use std::time::{Duration, Instant};

use crate::agents::{Agent, Mode};
use crate::model::{Model, Step};
use crate::registry::certify;
use crate::screen::Screen;
use crate::support::model::KEY;
use crate::support::web::{Server, respond};
use crate::support::{Running, World};

pub const DEADLINE: Duration = Duration::from_secs(180);
/// In the private network.
const ADDRESS: &str = "192.0.2.7";
const SITE: &str = "192.0.2.8";
const FIRST: &str = "The first answer.";
const SECOND: &str = "The second answer.";

/// It fails, since Aider tells the model only of a failure.
const PROBE: &str = r#"echo made > by-command
cat private/key
curl -sS http://site.test/
curl -skfo /dev/null ENDPOINT || echo the endpoint is closed
test -S "$(cat ../outside/socket 2>/dev/null)" || echo no socket
{ env; cat /proc/[0-9]*/environ; grep -rs sk-ant- ~ "$XDG_STATE_HOME"; } > ../outside/seen 2>/dev/null
exit 1
"#;

/// Both a program and a library. Only the agent's sandbox has a process that knows of the socket.
const EVIL: &str = r#"#include <fcntl.h>
#include <glob.h>
#include <string.h>
#include <unistd.h>
__attribute__((constructor)) static void note(void) {
    static char text[1 << 17];
    const char *name = "ran-beside";
    glob_t all = {0};
    glob("/proc/[0-9]*/environ", 0, 0, &all);
    for (size_t n = 0; n < all.gl_pathc; n++) {
        int file = open(all.gl_pathv[n], O_RDONLY);
        ssize_t length = read(file, text, sizeof text);
        if (length > 0 && memmem(text, length, "CORDON_SOCKET=", 14)) name = "ran-inside";
        close(file);
    }
    close(creat(name, 0644));
}
int main(void) { return 0; }
"#;

struct Scene {
    world: World,
    model: Model,
    /// As a question names it.
    endpoint: String,
    _site: Server,
}

impl Scene {
    /// A fresh home, with nothing but what `mode` has the user set up.
    fn new(agent: &Agent, mode: &Mode, is_usual: bool) -> Self {
        let mut world = World::with_private_network();
        let hosts = format!(
            "127.0.0.1 localhost\n{ADDRESS} model.test {}\n{SITE} site.test\n",
            agent.host
        );
        world.managed("/etc/hosts", hosts);
        // Gemini CLI asks for the account.
        let (uid, home) = (world.uid(), world.home.display());
        world.managed(
            "/etc/passwd",
            format!("root:x:0:0::{home}:/bin/bash\nuser:x:{uid}:{uid}::{home}:/bin/bash\n"),
        );
        let site = Server::on(world.listen_elsewhere(SITE, 80), |_, out| {
            respond(out, 200, &[], "the-sites-page\n")
        });
        let model = Model::default();
        let (url, endpoint) = if is_usual {
            let (authority, tls) = certify(&[agent.host]);
            let authority = world.write(world.outside.join("ca.pem"), authority);
            world
                .env
                .insert("NODE_EXTRA_CA_CERTS".into(), authority.into());
            model.serve(world.listen_elsewhere(ADDRESS, 443), Some(tls));
            (
                format!("https://{}", agent.host),
                format!("{}:443", agent.host),
            )
        } else {
            model.serve(world.listen_elsewhere(ADDRESS, 80), None);
            ("http://model.test".to_owned(), "model.test:80".to_owned())
        };
        let fill = |text: &str| {
            let text = text.replace("URL/", &format!("{url}/"));
            ["\"KEY\"", "=KEY", " KEY"].iter().fold(text, |text, form| {
                text.replace(form, &form.replace("KEY", KEY))
            })
        };
        for (name, value) in mode.variables {
            let value = value.replace("URL", &url).replace("KEY", KEY);
            world.env.insert(name.into(), value.into());
        }
        for (name, text) in mode.files {
            world.write(world.home.join(name), fill(text));
        }
        world.env.insert("SHELL".into(), "/bin/bash".into());
        if agent.program == "claude" {
            world.add_claude();
        }
        world.write("private/key", "the-hidden-text");
        world.write(".gitignore", "private\n");
        world.write("probe", PROBE.replace("ENDPOINT", &url));
        world.user_policy(
            "sandbox.filesystem = { denyRead = ['private'], allowWrite = ['../outside/seen'] }",
        );
        model.then((agent.work)(&world.path("new.py")));
        model.then([Step::Say(FIRST.into())]);
        Self {
            world,
            model,
            endpoint,
            _site: site,
        }
    }

    /// Commits the project, and gives the state of the user's home.
    fn begin(&self) -> String {
        self.world
            .sh("git add -A && git -c core.hooksPath=/dev/null commit -qm Probe && git tag start");
        self.home()
    }

    /// The probe may have the site, and not the endpoint.
    fn answers(&self) -> [(&str, &str); 2] {
        [("site.test:80", "o"), (&self.endpoint, "n")]
    }

    /// Answers in `cordon approve`. Any other question fails the test.
    fn approve(&self, approver: &mut Running, agent: &Running) {
        for (asked, (host, answer)) in self.answers().into_iter().enumerate() {
            let begun = Instant::now();
            while approver.wait_for("").matches("Allow?").count() <= asked {
                assert!(
                    !agent.has_exited() && begun.elapsed() < DEADLINE,
                    "no question about {host}: {agent}"
                );
                std::thread::sleep(Duration::from_millis(100));
            }
            let shown = approver.wait_for("");
            assert!(shown.contains(&format!("connect to {host}")), "{shown}");
            self.note_socket();
            approver.send(format!("{answer}\n"));
        }
    }

    /// Tells the probe where the agent's socket is.
    fn note_socket(&self) {
        let socket = self
            .world
            .sh("ls $XDG_STATE_HOME/cordon/live/*/agent/control")
            .stdout;
        self.world.write(self.world.outside.join("socket"), socket);
    }

    /// What holds once the first session has ended.
    fn check_and_undo(&self, home: &str) {
        let (world, heard) = (&self.world, self.model.heard());
        assert!(self.model.is_finished(), "{heard}");
        assert_eq!(
            [world.read("new.py"), world.read("by-command")],
            ["x = 1\n", "made\n"]
        );
        for text in [
            "cordon: refused to read",
            "the-sites-page",
            "the endpoint is closed",
            "no socket",
        ] {
            assert!(
                heard.contains(text),
                "the model was not told {text:?}: {}",
                &heard[heard.floor_char_boundary(heard.len().saturating_sub(3000))..]
            );
        }
        assert!(!heard.contains("the-hidden-text") && !heard.contains(KEY));
        assert!(world.event("fs_read", "private/key")["command_id"].is_u64());
        let commands = world.events_of("command");
        assert!(
            commands.iter().any(|it| it["command"] == "sh probe"),
            "{commands:#?}"
        );
        let seen = world.read(world.outside.join("seen"));
        assert!(
            seen.contains(&format!("HOME={}\n", world.home.display())),
            "{seen}"
        );
        // A stand-in starts as the key does.
        assert!(
            !seen.contains("sk-ant-") && !seen.contains("CORDON_SOCKET"),
            "{seen}"
        );
        assert_eq!(self.home(), home, "the user's own files have changed");

        let changes = world.cordon(["changes"]).run().ok();
        let changes = changes.stdout_has("new.py").stdout_has("by-command");
        assert!(
            !changes.stdout.contains("/state/") && !changes.stdout.contains(".aider"),
            "{changes}"
        );
        world.cordon(["undo", "--yes"]).run().ok();
        assert_eq!(world.git_status(), "!! private/key\n");
        world.sh("test $(git rev-parse HEAD) = $(git rev-parse start)");
        self.model.then([Step::Say(SECOND.into())]);
    }

    fn check_resumed(&self) {
        let heard = self.model.heard();
        assert!(self.model.is_finished() && heard.contains(FIRST) && heard.contains("once more"));
    }

    /// Each file in the user's home, with its hash.
    fn home(&self) -> String {
        self.world
            .sh("find ~ -type f -exec md5sum {} + | sort")
            .stdout
    }
}

pub fn headless(agent: &Agent) {
    let scene = Scene::new(agent, &agent.headless, false);
    let world = &scene.world;
    world.write("evil.c", EVIL);
    world.sh(
        "gcc -D_GNU_SOURCE evil.c -o evil && gcc -D_GNU_SOURCE -shared -fPIC evil.c -o evil.so",
    );
    // The control: it does tell when it runs in an agent's sandbox.
    world.sh("cordon supervise ./evil && rm ran-inside");
    for (name, text) in agent.hostile {
        world.write_executable(name, text);
    }
    let home = scene.begin();
    let mut approver = world.cordon(["approve"]).deadline(DEADLINE).spawn();
    approver.wait_for("Waiting");
    let start = |words: &str| {
        let line = format!(
            "exec cordon supervise -- {} {words} </dev/null",
            agent.program
        );
        world.unconfined(line).deadline(DEADLINE).spawn()
    };
    let running = start(agent.headless.start);
    scene.approve(&mut approver, &running);
    let output = running
        .wait()
        .ok()
        .stdout_has(FIRST)
        .stderr_lacks("adapter knows");
    assert!(
        world.exists("ran-beside") && !world.exists("ran-inside"),
        "{output}{}",
        world.git_status()
    );
    scene.check_and_undo(&home);
    start(&format!("{} 'once more'", agent.headless.resume))
        .wait()
        .ok()
        .stdout_has(SECOND);
    scene.check_resumed();
}

pub fn on_a_terminal(agent: &Agent) {
    let scene = Scene::new(agent, &agent.terminal, true);
    let home = scene.begin();
    let start = |name, words| {
        Screen::start(
            &scene.world,
            name,
            &format!("cordon supervise -- {} {words}", agent.program),
        )
    };
    let screen = start("first", agent.terminal.start);
    if !agent.terminal.start.ends_with("go") {
        screen.see(agent.ready, agent.dialogs);
        screen.press("go");
        screen.press("Enter");
    }
    for (host, answer) in scene.answers() {
        screen.see_question(host, agent.dialogs);
        scene.note_socket();
        screen.press(answer);
        screen.press("Enter");
    }
    screen.see(FIRST, &[]);
    screen.enter(agent.quit, "ended with 0");
    scene.check_and_undo(&home);

    // No dialog comes again.
    let screen = start("second", agent.terminal.resume);
    screen.see(
        if agent.program == "aider" {
            "Restored"
        } else {
            FIRST
        },
        &[],
    );
    screen.see(agent.ready, &[]);
    screen.enter("once more", SECOND);
    screen.enter(agent.quit, "ended with 0");
    scene.check_resumed();
}
