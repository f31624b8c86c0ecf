//! Forwarding to a real rsyslog.

use std::collections::BTreeSet;
use std::io::Read;

use rustix::process::Signal;
use serde_json::Value;

use crate::checkers::refuse_hostile_names;
use crate::forward::{certificate, drain};
use crate::support::{Running, World, wait_until};

const POLICY: &str = "/etc/cordon/policy.toml";

/// Starts one that writes each message's fields to `../outside/received`.
fn rsyslog(world: &World, certificate: Option<&str>) -> Running {
    let (keys, driver) = certificate.map_or_else(Default::default, |stem| {
        let keys = format!(
            "global(DefaultNetstreamDriverCAFile=\"{stem}.crt\"
                DefaultNetstreamDriverCertFile=\"{stem}.crt\"
                DefaultNetstreamDriverKeyFile=\"{stem}.key\")"
        );
        let driver =
            r#"StreamDriver.Name="gtls" StreamDriver.Mode="1" StreamDriver.AuthMode="anon""#;
        (keys, driver)
    });
    world.add_servers();
    let folder = world.outside.display();
    let configuration = format!(
        r#"{keys}
        module(load="imtcp" {driver})
        input(type="imtcp" address="127.0.0.1" port="6514")
        template(name="fields" type="string" string="%app-name% %msgid% %msg%\n")
        action(type="omfile" file="{folder}/received" template="fields")"#
    );
    let file = world.write(world.outside.join("rsyslog.conf"), configuration);
    let command = world.command("rsyslogd").args(["-n", "-iNONE", "-f"]);
    command.arg(file).spawn()
}

/// The records that it has written, each once.
fn received(world: &World) -> BTreeSet<String> {
    let text = std::fs::read_to_string(world.outside.join("received")).unwrap_or_default();
    let whole = text.split_inclusive('\n').filter(|l| l.ends_with('\n'));
    let ours = whole.filter_map(|line| line.strip_prefix("cordon ")?.split_once(' '));
    let record = |(kind, json)| {
        let record: Value = serde_json::from_str(json).unwrap();
        assert_eq!(record["type"], kind);
        record["hash"].as_str().unwrap().to_owned()
    };
    ours.map(record).collect()
}

fn logged(world: &World) -> BTreeSet<String> {
    let records = world.sh("cat ../state/cordon/audit/*").json_lines();
    let hash = |record: &Value| record["hash"].as_str().unwrap().to_owned();
    records.iter().map(hash).collect()
}

fn every_record_survives_restarts(world: &World, certificate: Option<&str>) {
    let script = "until read -t 0; do
        for a in 1 2 3 4 5; do true > ../outside/$((++n)); done 2> /dev/null; sleep 0.01; done";
    let mut session = world.confined(script).spawn();
    for _ in 0..3 {
        let (before, daemon) = (received(world).len(), rsyslog(world, certificate));
        wait_until("more has arrived", || received(world).len() > before);
        daemon.signal(Signal::TERM);
        daemon.wait().ok();
    }
    session.send("\n");
    session.wait().ok();
    refuse_hostile_names(world);
    let logged = logged(world);
    assert!(received(world).len() < logged.len());
    let _daemon = rsyslog(world, certificate);
    drain(world);
    wait_until("all is written", || received(world) == logged);
}

#[test]
fn rsyslog_gets_every_record_over_tcp_across_its_restarts() {
    let world = World::with_private_network();
    world.managed(
        POLICY,
        "cordon.audit.forward.syslog = 'tcp://127.0.0.1:6514'",
    );
    every_record_survives_restarts(&world, None);
}

#[test]
fn rsyslog_gets_every_record_over_tls_and_a_stranger_gets_none() {
    let world = World::with_private_network();
    let stem = certificate(&world, "ours");
    let policy =
        format!("[cordon.audit.forward]\nsyslog = 'tls://127.0.0.1'\ncaFile = '{stem}.crt'");
    world.managed(POLICY, policy);
    let stranger = rsyslog(&world, Some(&certificate(&world, "stranger")));
    world.confined("true").run().ok();
    wait_until("the stranger is found out", || {
        let forward = world.cordon(["audit", "forward"]).run();
        forward.exits(125).stderr.contains("certificate")
    });
    drop(stranger);
    assert!(received(&world).is_empty());
    every_record_survives_restarts(&world, Some(&stem));
}

#[test]
fn a_receiver_that_closes_without_reading_everything_has_taken_nothing() {
    let world = World::with_private_network();
    world.managed(POLICY, "cordon.audit.forward.syslog = 'tcp://127.0.0.1'");
    world.confined("true").run().ok();
    let listener = world.listen("127.0.0.1", 514);
    // It closes at once, after a few bytes, and at last after all of them.
    let lengths = [[0, 10]; 10].concat();
    let attempts = lengths.len();
    std::thread::spawn(move || {
        for length in lengths.into_iter().chain([u64::MAX]) {
            let (stream, _) = listener.accept().unwrap();
            stream.take(length).read_to_end(&mut Vec::new()).unwrap();
        }
    });
    let forward = || world.cordon(["audit", "forward"]).run();
    for _ in 0..attempts {
        forward().exits(125).stdout_has(": 0 record(s) sent");
    }
    forward().ok().stdout_has(": 4 record(s) sent");
}
