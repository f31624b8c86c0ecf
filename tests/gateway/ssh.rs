//! Git over SSH, and signed commits, through the user's agent.

use std::path::Path;

use serde_json::json;

use crate::internet::Internet;
use crate::support::{Running, World};

const SIGN: &str =
    "git -c gpg.format=ssh -c user.signingkey=$HOME/.ssh/id commit -qS --allow-empty -m a";

/// Makes a key, and an agent that holds it. `SSH_AUTH_SOCK` is not set.
fn agent_at(world: &World, socket: &Path) -> Running {
    world.mkdir(socket.parent().unwrap());
    world.sh("mkdir -p ~/.ssh; test -e ~/.ssh/id || ssh-keygen -qt ed25519 -N '' -f ~/.ssh/id");
    let agent = world.command("ssh-agent").arg("-Da").arg(socket).spawn();
    crate::support::wait_until("the agent's socket", || socket.exists());
    let add = world.unconfined("ssh-add -q ~/.ssh/id");
    add.env("SSH_AUTH_SOCK", socket).run().ok();
    agent
}

#[test]
fn the_preset_signs_wherever_the_agents_socket_is_and_shows_no_private_key() {
    let net = Internet::new();
    let in_tmp = tempfile::tempdir_in("/tmp").unwrap();
    net.give_to_user(in_tmp.path());
    let places = [in_tmp.path(), &net.home.join(".ssh/agent"), &net.outside];
    for socket in places.map(|folder| folder.join("agent.1")) {
        let _agent = agent_at(&net, &socket);
        let run = |flags: &[&str], script: &str| {
            let command = net.confined_with(flags, script);
            command.env("SSH_AUTH_SOCK", &socket).run()
        };
        run(&["--allow-read", "~/.ssh/id.pub"], SIGN)
            .fails()
            .stderr_has("--policy ssh");
        run(&["--policy", "ssh"], SIGN).ok().stderr_lacks("cordon");
        run(&["--policy", "ssh"], "cat ~/.ssh/id").fails();

        let glob = socket.with_file_name("agent.*");
        for entry in [
            json!("$SSH_AUTH_SOCK"),
            json!("${SSH_AUTH_SOCK}"),
            json!(glob),
        ] {
            let settings = json!({"sandbox": {"network": {"allowUnixSockets": [entry]}}});
            run(&["--settings", &settings.to_string()], "ssh-add -l").ok();
        }
    }
    net.sh("git cat-file commit HEAD")
        .stdout_has("BEGIN SSH SIGNATURE");
}

#[test]
fn the_preset_pushes_with_the_users_own_configuration() {
    let net = Internet::new();
    net.add_servers();
    crate::clients::make_repository(&net);
    let socket = net.outside.join("agent");
    let _agent = agent_at(&net, &socket);
    let (far, home) = (net.far.display(), net.home.display());
    net.write(
        net.far.join("sshd_config"),
        format!("HostKey {far}/host\nAuthorizedKeysFile {home}/.ssh/id.pub\nStrictModes no\n"),
    );
    let work = format!(
        "Host work\n HostName a.test\n User me\n IdentityAgent {}\n IdentityFile ~/.ssh/id\n \
         IdentitiesOnly yes\n ControlMaster auto\n ControlPath ~/.ssh/%C\n BatchMode yes\n",
        socket.display()
    );
    net.write(net.home.join(".ssh/hosts/work"), work);
    net.write(net.home.join("dotfiles/ssh"), "Include hosts/*\n");
    net.sh(
        "ssh-keygen -qt ed25519 -N '' -f ../far/host; echo a.test $(cat ../far/host.pub) > ~/.ssh/known_hosts
        ln -s ../dotfiles/ssh ~/.ssh/config",
    );
    let push = format!("git commit -q --allow-empty -m a; git push -q work:{far}/repo.git HEAD");
    let host = ["--allow-domain", "a.test:22"];
    net.confined_with(&host, &push).run().fails();
    let flags = [host, ["--policy", "ssh"]].concat();
    net.confined_with(&flags, &push)
        .run()
        .ok()
        .stderr_lacks("cordon");
    net.sh("git -C ../far/repo.git rev-list --count HEAD")
        .prints("3\n");

    net.write(net.home.join("dotfiles/ssh"), "Include id *\n");
    net.confined_with(&flags, "cat ~/.ssh/id").run().fails();
}

#[test]
fn the_agent_is_found_however_the_configuration_spells_its_socket() {
    let world = Internet::new();
    let uid = world.sh("id -u").stdout;
    let socket = world.outside.join(format!("{}/an agent", uid.trim()));
    let _agent = agent_at(&world, &socket);
    let outside = world.outside.display();
    for spelling in [
        "$AGENT".to_owned(),
        r"${RUN}/%i/an\ agent".to_owned(),
        format!("'{outside}/%i/an agent' # mine"),
    ] {
        let config = format!("IdentityAgent {spelling}\n");
        world.write(world.home.join(".ssh/config"), config);
        let list = world.confined_with(&["--policy", "ssh"], "SSH_AUTH_SOCK=$AGENT ssh-add -l");
        let list = list.env("AGENT", &socket).env("RUN", &world.outside);
        list.run().ok();
    }
}

#[test]
fn ssh_accepts_a_file_of_roots_that_its_configuration_includes() {
    let net = Internet::new();
    net.managed("/etc/ssh/ssh_config", "Include ssh_config.d/*.conf\n");
    net.managed("/etc/ssh/ssh_config.d/port.conf", "Port 2299\n");
    for backend in ["native", "bwrap"] {
        let settings = net.confined_with(&["--backend", backend], "ssh -TG a.test");
        settings.run().ok().stdout_has("port 2299\n");
    }
}
