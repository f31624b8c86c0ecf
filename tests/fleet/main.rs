//! A fleet's week, through rsyslog into PostgreSQL, and what an analyst then asks of it.
//! `ci/fleet` installs the programs and runs this.

#[path = "../support/mod.rs"]
mod support;

mod week;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use serde_json::{Value, json};
use support::{Cmd, Running, World, installed, wait_until};
use week::{LAGGING, SHARERS, Samples, machine, user};

const SOURCES: &str = env!("CARGO_MANIFEST_DIR");
const MANUAL: &str = include_str!("../../docs/audit-postgresql.md");
const PATIENCE: Duration = Duration::from_secs(600);
/// Sessions of each user on each day.
const USUAL: usize = 2;

static SAMPLES: LazyLock<Samples> = LazyLock::new(Samples::record);

/// Runs a script of this folder, with the packages of one of `ci/fleet`'s environments.
fn python(world: &World, environment: &str, script: &str) -> Cmd {
    let command = world.as_root(r#"exec "$0" -I "$@""#).deadline(PATIENCE);
    let script = Path::new(SOURCES).join("tests/fleet").join(script);
    let python = installed(environment).join("bin/python");
    command.arg(python).arg(script)
}

fn psql(world: &World) -> Cmd {
    let options = "-XqAt -h 127.0.0.1 -U admin -d cordon -v ON_ERROR_STOP=1";
    let psql = world.command("psql").deadline(PATIENCE);
    psql.args(options.split(' '))
}

fn query(world: &World, sql: &str) -> Vec<String> {
    let rows = psql(world).stdin(sql).run().ok().stdout;
    rows.lines().map(str::to_owned).collect()
}

/// The first column of what the manual's query that starts with this comment gives.
fn documented(world: &World, comment: &str) -> Vec<String> {
    let (_, sql) = MANUAL.split_once(&format!("```sql\n-- {comment}")).unwrap();
    let sql = sql.split_once('\n').unwrap().1.split_once("```").unwrap().0;
    let first = |row: &String| row.split('|').next().unwrap().to_owned();
    query(world, sql).iter().map(first).collect()
}

fn postgresql(world: &World) -> Running {
    let uid = world.uid();
    world.managed("/etc/passwd", format!("me:x:{uid}:{uid}::/:/bin/sh\n"));
    let script = "PATH=$(ls -d /usr/lib/postgresql/*/bin | tail -1):$PATH; cd ../outside
        initdb --no-sync -A trust -U admin -E UTF8 data > /dev/null
        exec postgres -D data -k '' -h 127.0.0.1 -F 2>&1";
    let server = world.unconfined(script).deadline(PATIENCE).spawn();
    server.wait_for("ready to accept");
    world.sh("createdb -h 127.0.0.1 -U admin cordon");
    query(world, "CREATE ROLE rsyslog LOGIN");
    query(world, include_str!("../../examples/fleet/schema.sql"));
    server
}

fn rsyslog(world: &World) -> Running {
    world.add_servers();
    let module = world.outside.join("ompgsql.so");
    let unpacked = std::fs::read(installed("fleet/ompgsql.so")).unwrap();
    world.write(&module, unpacked);
    let configuration = include_str!("../../examples/fleet/rsyslog.conf")
        .replace("/var/spool/rsyslog", world.outside.to_str().unwrap())
        .replace("load=\"ompgsql\"", &format!("load={module:?}"))
        .replace("localhost", "127.0.0.1")
        .replace("port=\"514\"", "address=\"127.0.0.1\" port=\"6514\"");
    let file = world.write(world.outside.join("rsyslog.conf"), configuration);
    let command = world.command("rsyslogd").args(["-n", "-iNONE", "-f"]);
    command.arg(file).deadline(PATIENCE).spawn()
}

/// Pictures of the page go where `ci/fleet` says.
fn pictures() -> PathBuf {
    std::env::var_os("CORDON_PICTURES")
        .expect("run ci/fleet")
        .into()
}

#[test]
#[ignore = "run by ci/fleet"]
fn a_week_arrives_in_postgresql_and_the_rules_the_queries_and_the_report_find_what_happened() {
    let (week, world) = (SAMPLES.week(USUAL), World::with_private_network());
    let (_database, _receiver) = (postgresql(&world), rsyslog(&world));
    let receiver = "cordon.audit.forward.syslog = 'tcp://127.0.0.1:6514'";
    world.managed("/etc/cordon/policy.toml", receiver);
    let store = world.state.join("cordon");
    let enqueue = |name: &str| world.write(store.join(format!("spool/{name}.syslog")), "");
    for (name, log) in &week.sessions {
        world.write(store.join(format!("audit/{name}.jsonl")), log);
        enqueue(name);
    }
    let forward = || world.cordon(["audit", "forward"]).deadline(PATIENCE).run();
    wait_until("rsyslog has taken it all", || forward().code == 0);
    // What arrives twice is stored once, and what is no record holds nothing up.
    week.incidents.keys().for_each(|name| _ = enqueue(name));
    forward().ok();
    let junk = r"<110>1 - box cordon - gap - '); DROP TABLE cordon.events; --\";
    let send = world
        .command("socat")
        .args(["-u", "-", "TCP:127.0.0.1:6514"]);
    send.stdin(format!("{junk}\n")).run().ok();
    let count = |table: &str| query(&world, &format!("SELECT count(*) FROM cordon.{table}"));
    let mut stored = count("events");
    while count("rejected") != ["1"] {
        wait_until("more is stored", || {
            std::thread::sleep(Duration::from_millis(300));
            std::mem::replace(&mut stored, count("events")) != stored || count("rejected") == ["1"]
        });
    }
    let records = week.text().lines().count();
    assert_eq!(count("events"), [records.to_string()]);
    println!("{} sessions, {records} records", week.sessions.len());

    assert_eq!(
        documented(&world, "Who else"),
        [SHARERS[0], 33, SHARERS[1]].map(user)
    );
    assert_eq!(documented(&world, "Which machines"), LAGGING.map(machine));
    let mut incidents = documented(&world, "The incidents");
    incidents.sort();
    assert!(incidents.iter().eq(week.incidents.keys()));
    assert_eq!(documented(&world, "Who sent")[0], user(33 + 62));
    assert_eq!(documented(&world, "Whom a report-only"), [] as [&str; 0]);
    let full = include_str!("../fixtures/audit/v1.full.jsonl").replace('\'', "''");
    let dump = query(&world, "SELECT record FROM cordon.events").join("\n");
    world.write("week", dump + "\n");
    for line in full.replace("Fix the", r"\u0000\u0000 \\u0000").lines() {
        query(&world, &format!("SELECT cordon.receive('box', '{line}')"));
    }
    assert_eq!(documented(&world, "Whom a report-only"), ["ada"]);
    assert_eq!(count("rejected"), ["1"]);

    let cordon = |line: &str| world.cordon(line.split(' ')).deadline(PATIENCE).run();
    let sound = format!(
        "{} session(s) sound, 1 incomplete, 0 altered",
        week.sessions.len() - 1
    );
    cordon("audit verify week").exits(2).stdout_has(&sound);
    let events = cordon("audit export --format ocsf week").ok().stdout;
    let rules = Path::new(SOURCES).join("examples/fleet/sigma");
    let matches = python(&world, "fleet/sigma", "detect.py").arg(rules);
    assert_eq!(
        matches.stdin(events).run().ok().json(),
        json!(week.incidents)
    );

    cordon("audit report -o week.html week").ok();
    let browser = python(&world, "checkers", "look.py").arg(world.path("week.html"));
    let seen = browser.arg(pictures()).run().ok().json();
    let severities = ["critical", "high", "high", "medium", "medium"];
    assert_eq!(seen["incidents"], json!(severities));
    assert_eq!(seen["behind"], LAGGING.map(machine).join(", "));
    assert_eq!(seen["first_user"], user(33));
    assert_eq!(seen["overflows"], json!([false, false]));
    let story = seen["story"].as_str().unwrap();
    let steps = ["Fix the bug", ".aws/credentials", "PUT /customers.csv"];
    let places = steps.map(|step| story.find(step).unwrap_or_else(|| panic!("{story}")));
    assert!(places.is_sorted());
}

#[test]
#[ignore = "run by ci/fleet"]
fn ten_times_the_events_cost_no_more_than_ten_times_as_much_and_the_page_stays_small() {
    let world = World::new();
    let measure = |per_day| {
        world.write("week", SAMPLES.week(per_day).text());
        let time = world.command("/usr/bin/time").args(["-f", "%U %S %M"]);
        let report = time.args("cordon audit report -o week.html week".split(' '));
        let said = report.deadline(PATIENCE).run().ok().stderr;
        let figures: Vec<f64> = said
            .split_whitespace()
            .map(|it| it.parse().unwrap())
            .collect();
        let size = |name| world.path(name).metadata().unwrap().len() as f64;
        let cost = BTreeMap::from([
            ("input", size("week")),
            ("page", size("week.html")),
            ("CPU seconds", figures[0] + figures[1]),
            ("KiB of memory", figures[2]),
        ]);
        println!("{cost:?}");
        assert!(cost["page"] < f64::from(10 << 20));
        cost
    };
    let (small, large) = (measure(USUAL), measure(10 * USUAL));
    let growth = |what| large[what] / small[what];
    assert!(growth("KiB of memory") <= growth("input"));
    // The margin is for the clock's noise.
    assert!(growth("CPU seconds") <= 1.3 * growth("input"));
}

#[test]
#[ignore = "run by ci/fleet"]
fn a_summary_is_valid_by_the_published_schema_of_sarif() {
    let world = World::new();
    world.write("week", SAMPLES.week(0).text());
    world.write("my key #1.pem", "text");
    let run = world.confined_with(&["--deny-read", "./*.pem"], "cat *.pem; mkdir '/[a](b){0}'");
    run.run().fails();
    let validate = |sarif: &Value| {
        let check = python(&world, "checkers", "sarif.py").arg(installed("fleet/sarif.json"));
        check.stdin(sarif.to_string()).run()
    };
    for logs in ["week", "", "--since 2100-01-01"] {
        let summary = world.sh(format!("cordon audit summary --format sarif {logs}"));
        let mut sarif = summary.json();
        validate(&sarif).ok();
        sarif["runs"][0]["results"] = json!([{"level": "high"}]);
        validate(&sarif).fails();
    }
}
