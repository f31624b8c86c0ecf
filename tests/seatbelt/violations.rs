//! The lines are written after the form that public reports show. None was captured on a Mac.

use cordon_audit::{Event, Kind};
use cordon_sandbox::seatbelt::violation;
use serde_json::json;

use crate::meaning::plan;

fn event_from(sender: u32, message: &str) -> Option<Event> {
    let plan = plan(&["allow-write /w", "deny-read /w/*.pem"]);
    let line = json!({"processID": sender, "eventMessage": message}).to_string();
    violation::event(&line, "cordon-TAG", &plan.view)
}

fn event(report: &str) -> Option<Event> {
    event_from(0, &format!("{report}\ncordon-TAG"))
}

#[test]
fn a_refused_file_names_process_target_and_rule() {
    let read = event(
        "3 duplicate reports for Sandbox: Helper (GPU)(812) deny(1) file-read-data /w/a b.pem",
    )
    .unwrap();
    assert_eq!(
        (read.kind, read.pid, read.count),
        (Kind::FsRead, Some(812), 3)
    );
    assert_eq!(read.process.unwrap(), "Helper (GPU)");
    assert_eq!(read.path.unwrap().as_os_str(), "/w/a b.pem");
    assert_eq!(read.rule.text, "/w/*.pem");
    let write = event("Sandbox: touch(7) deny(1) file-write-create /etc/x").unwrap();
    assert_eq!((write.kind, write.count), (Kind::FsWrite, 1));
    assert_eq!(write.rule.text, "only the workspace is writable");
}

#[test]
fn a_direct_connection_and_a_certificate_check_get_their_remedies() {
    let direct = event("Sandbox: nc(9) deny(1) network-outbound remote:*:443").unwrap();
    assert_eq!((direct.kind, direct.port), (Kind::Network, Some(443)));
    let check = event("Sandbox: gh(9) deny(1) mach-lookup com.apple.trustd.agent").unwrap();
    assert!(
        check.rule.text.contains("x509")
            && check
                .remedy
                .unwrap()
                .contains("enableWeakerNetworkIsolation")
    );
}

#[test]
fn forgeries_other_sandboxes_and_noise_make_no_event() {
    let report = "Sandbox: touch(7) deny(1) file-write-create /etc/x";
    assert!(event_from(7, &format!("{report}\ncordon-TAG")).is_none());
    assert!(event_from(0, &format!("{report}\ncordon-OTHER")).is_none());
    assert!(event("Sandbox: sh(7) deny(1) sysctl-read kern.bootargs").is_none());
    assert!(event("Sandbox: ) deny(").is_none());
}
